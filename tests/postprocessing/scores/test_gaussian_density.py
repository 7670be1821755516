import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

import uq_bench
from uq_bench.postprocessing.scores import gaussian_density


def test_score_is_the_negative_log_density_of_the_class_mixture(problem, monkeypatch):
    monkeypatch.setattr(gaussian_density, "CLASS_CHUNK_SIZE", 3)
    labels = problem.labels.copy()
    labels[:40] = 0  # unequal class frequencies
    loader = [(torch.tensor(problem.train).float(), torch.tensor(labels))]
    predictor = uq_bench.fit("vanilla", problem.head, loader, scores="gaussian_density")

    classes = [problem.train[labels == label] for label in range(4)]
    ridge = 1e-6 * sum(len(rows) * rows.var(0).mean() for rows in classes) / len(labels) * np.eye(12)
    log_densities = [
        multivariate_normal(rows.mean(0), np.cov(rows.T, bias=True) + ridge).logpdf(problem.test)
        + np.log(len(rows) / len(labels))
        for rows in classes
    ]
    actual = predictor(problem.images).scores["gaussian_density"]
    assert_allclose(actual, -logsumexp(log_densities, 0), rtol=1e-6)
    assert not predictor.notes()


def test_singular_covariances_give_finite_scores_and_a_note(problem):
    images, labels = problem.loader[0]
    predictor = uq_bench.fit("vanilla", problem.head, [(images[:6], labels[:6])], scores="gaussian_density")
    assert predictor(problem.images).scores["gaussian_density"].isfinite().all()
    assert "4 classes have at most 12 training images" in predictor.notes()[0]


def test_oversized_covariances_are_rejected_with_their_size():
    loader = [(torch.rand(4, 2048), torch.arange(4))]
    with pytest.raises(uq_bench.UserError, match=r"needs 33\.6 GB for 1000 covariances"):
        uq_bench.fit("vanilla", torch.nn.Linear(2048, 1000), loader, scores="gaussian_density")


def test_a_sweep_rejects_oversized_covariances_before_training(get_error_message):
    message = get_error_message("scores.names=[gaussian_density]", "scores.max_gigabytes=1e-6")
    assert "GB for 10 covariances" in message
