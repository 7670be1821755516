import pytest
import torch
from hydra.utils import instantiate
from torch import nn
from torch.testing import assert_close

from uq_bench.core.errors import UserError


@pytest.mark.parametrize("method", ["fvvc", "lvvc"])
def test_the_prediction_is_the_mean_probability_over_embeddings(factory, method):
    network = factory.create_network(
        nn.Flatten(), (4, 1, 1), 3, instantiate(factory.load_config(method).head, _partial_=True)
    )
    head, images = network.requires_grad_(False).head, 2 * torch.randn(6, 4, 1, 1)
    head.classifier.weight *= 5
    mean, log_variance = head.compute_embedding(images.flatten(1))
    embeddings = torch.distributions.Normal(mean, (log_variance / 2).exp()).sample([50_000])
    expected = head.classifier(embeddings).softmax(-1).mean(0)
    assert (network(images).softmax(1) - expected).abs().max() > 0.1
    assert_close(
        factory.fit_predictor(method, [network], samples=3001)(images).probs, expected, atol=0.02, rtol=0
    )


def test_linear_head_raises_user_error(factory):
    with pytest.raises(UserError, match=r"variational method\.head"):
        factory.build_predictor("fvvc", [factory.create_identity_network(3)])
