import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal
from torch.testing import assert_close

from uq_bench.core.errors import UserError


def test_it_is_temperature_scaling_with_a_gaussian_mixture_density(factory):
    networks, labels = [factory.create_identity_network(3)], torch.arange(90) % 3
    features = torch.randn(90, 3) + torch.eye(3)[labels]
    images, split = features[..., None, None], factory.create_split(features[..., None, None], labels)
    prediction, expected = (
        factory.fit_predictor(name, networks, split, split)(images) for name in ("ddu", "temperature")
    )
    classes = [features[labels == label].numpy() for label in range(3)]
    density = sum(
        multivariate_normal(x.mean(0), np.cov(x.T, bias=True)).pdf(features.numpy()) for x in classes
    )
    assert_close(prediction.log_probs, expected.log_probs)
    assert_close(prediction.scores["feature_density"], -torch.tensor(density / 3).log(), atol=0.01, rtol=0)


def test_oversized_covariances_are_rejected_before_fitting(factory):
    with pytest.raises(UserError, match="max_gigabytes"):
        factory.build_predictor("ddu", [factory.create_identity_network(3)], max_gigabytes=1e-9)
