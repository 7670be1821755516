import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax
from sklearn.linear_model import LogisticRegression

from tests.postprocessing.calibrators.helpers import fit_calibrator, predict_probs, sample_predictions


def compute_nll(logits, labels):
    return -log_softmax(logits, axis=1)[np.arange(len(labels)), labels].mean()


def fit_scale(log_probs, labels):
    return minimize_scalar(lambda scale: compute_nll(scale * log_probs, labels)).x


def assert_stationary(calibrator, inputs, labels, compute_penalty):
    """The loss is convex, so a gradient of 0, here from autograd, identifies its minimum."""
    weight, bias = (calibrator.fitted[name].clone().requires_grad_() for name in ("weight", "bias"))
    matrix = weight.diag() if weight.ndim == 1 else weight
    logits = torch.tensor(inputs) @ matrix.T + bias
    penalty = compute_penalty(matrix.diag(), matrix - matrix.diag().diag(), bias)
    (torch.nn.functional.cross_entropy(logits, torch.tensor(labels)) + penalty).backward()
    assert max(weight.grad.abs().max(), bias.grad.abs().max()) < 2e-4
    return logits.softmax(1).detach().numpy()


@pytest.mark.parametrize(
    ("name", "class_count", "options"),
    [("vector", 2, {"penalty": 0}), ("dirichlet", 4, {"penalty": 1e-12, "diagonal_penalty": 0})],
)
def test_unpenalised_fits_equal_logistic_regression(name, class_count, options):
    log_probs, labels = sample_predictions(500, class_count)
    reference = LogisticRegression(alpha=0, tol=1e-10, max_iter=2000).fit(log_probs, labels)
    actual = predict_probs(fit_calibrator(name, log_probs, labels, **options), log_probs)
    assert actual == pytest.approx(reference.predict_proba(log_probs), abs=2e-4)


@pytest.mark.parametrize(("name", "weight_rank"), [("structured_vector", 1), ("structured_matrix", 2)])
@settings(max_examples=5)
@given(st.integers(0, 2**31), st.integers(2, 8))
def test_structured_scaling_minimises_its_loss(name, weight_rank, seed, class_count):
    log_probs, labels = sample_predictions(200, class_count, seed)
    inputs = np.log((200 * softmax(fit_scale(log_probs, labels) * log_probs, axis=1) + 1 / class_count) / 201)

    def compute_penalty(diagonal, off_diagonal, bias):
        total = (diagonal - 1).square().sum() + bias.square().sum()
        return class_count / 200 * (total + (class_count - 1) * off_diagonal.square().sum())

    calibrator = fit_calibrator(name, log_probs, labels)
    expected = assert_stationary(calibrator, inputs, labels, compute_penalty)
    assert predict_probs(calibrator, log_probs) == pytest.approx(expected, abs=1e-6)
    assert calibrator.fitted["weight"].ndim == weight_rank


@pytest.mark.parametrize(("name", "options"), [("vector", {}), ("dirichlet", {"penalty": 0.3})])
def test_penalised_fits_minimise_their_losses(name, options):
    log_probs, labels = sample_predictions(100, 5)
    scale = fit_scale(log_probs, labels)

    def compute_penalty(diagonal, off_diagonal, bias):
        prior = 0.5 / 100 * (diagonal - scale).square().sum()
        if name == "vector":
            return prior + 0.5 / 100 * bias.square().sum()
        return prior + 0.3 * (off_diagonal.square().sum() / 20 + bias.square().mean())

    assert_stationary(fit_calibrator(name, log_probs, labels, **options), log_probs, labels, compute_penalty)


def test_cross_validation_selects_a_small_penalty_only_if_off_diagonal_weights_are_needed():
    log_probs, labels = sample_predictions(300, 6)
    unbiased = log_softmax(log_probs - np.linspace(-1, 1, 6), axis=1)
    assert fit_calibrator("dirichlet", unbiased, labels).fitted["penalty"] >= 10
    assert fit_calibrator("dirichlet", unbiased, (labels + 1) % 6).fitted["penalty"] <= 1
