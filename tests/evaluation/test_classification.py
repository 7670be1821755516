from itertools import permutations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from scipy.stats import norm
from sklearn import metrics as sklearn
from torchmetrics.functional.classification import multiclass_calibration_error

from uq_bench import metrics


@given(st.integers(0, 2**31), st.integers(3, 12), st.integers(1, 20))
def test_against_scikit_learn_and_torchmetrics(seed, classes, bins):
    rng, options = np.random.default_rng(seed), {"labels": range(classes)}
    probs, labels = softmax(2 * rng.normal(size=(80, classes)), axis=1), rng.integers(classes, size=80)
    assert metrics.accuracy(probs, labels) == sklearn.accuracy_score(labels, probs.argmax(1))
    assert metrics.accuracy(probs, labels, 2) == sklearn.top_k_accuracy_score(labels, probs, k=2, **options)
    assert metrics.nll(probs, labels) == pytest.approx(sklearn.log_loss(labels, probs, **options))
    squared_error = sklearn.mean_squared_error(np.eye(classes)[labels], probs)
    assert metrics.brier(probs, labels) == pytest.approx(classes * squared_error)
    reference = multiclass_calibration_error(torch.tensor(probs), torch.tensor(labels), classes, bins)
    assert metrics.ece(probs, labels, bins) == pytest.approx(reference.item(), abs=1e-6)


def test_perfect_predictions_with_a_rounding_error_have_no_calibration_error():
    probs = torch.eye(10)
    probs[0, 0] += 2**-23
    assert metrics.ece(probs, range(10)) == 0


def test_a_confidence_of_one_shares_the_last_bin():
    assert metrics.ece([[0.95, 0.05], [1.0, 0.0]], [0, 1], bins=15) == pytest.approx(0.475)


def test_bins_close_on_the_right():
    assert metrics.ece([[0.6, 0.4], [0.55, 0.45]], [1, 0], bins=5) == pytest.approx(0.075)
    assert metrics.ece([[0.6, 0.4], [0.65, 0.35]], [1, 0], bins=5) == pytest.approx((0.6 + 0.35) / 2)


def test_accuracy_is_over_images_not_classes():
    assert metrics.accuracy([[1, 0]] * 4, [0, 0, 0, 1]) == 0.75


def test_a_tie_for_the_top_goes_to_the_lower_class():
    assert [metrics.accuracy([[0.4, 0.4, 0.2]], [label]) for label in range(3)] == [1, 0, 0]


def test_mean_confidence():
    assert metrics.mmc([[0.1, 0.9], [0.7, 0.3]]) == pytest.approx(0.8)


def test_nll_is_not_clipped():
    assert metrics.nll([[1, 1e-300]], [1]) == pytest.approx(300 * np.log(10))
    assert metrics.nll([[1, 0]], [1]) == np.inf


def test_aurc_is_the_mean_error_of_the_most_confident():
    probs = [[0.7, 0.3], [0.9, 0.1], [0.6, 0.4], [0.8, 0.2]]
    assert metrics.aurc(probs, [0, 0, 1, 1]) == pytest.approx((0 + 1 / 2 + 1 / 3 + 2 / 4) / 4)


def test_aurc_averages_over_every_order_of_tied_images():
    confidence, errors = np.array([0.9, 0.8, 0.8, 0.8, 0.6]), np.array([0, 1, 0, 1, 0])
    orders = ([0, *tied, 4] for tied in permutations([1, 2, 3]))
    expected = np.mean([errors[order].cumsum() / np.arange(1, 6) for order in orders])
    assert metrics.aurc(np.stack([confidence, 1 - confidence], 1), errors) == pytest.approx(expected)


@given(st.integers(0, 2**31), st.integers(1, 4))
def test_augrc_follows_from_accuracy_and_auroc_also_with_ties(seed, decimals):
    rng = np.random.default_rng(seed)
    confidence = rng.uniform(0.6, 1, 60).round(decimals)
    correct = np.r_[True, False, rng.random(58) < confidence[2:]]
    accuracy, auroc = correct.mean(), sklearn.roc_auc_score(correct, confidence)
    expected = (1 - auroc) * accuracy * (1 - accuracy) + (1 - accuracy) ** 2 / 2
    assert metrics.augrc(np.stack([1 - confidence, confidence], 1), correct) == pytest.approx(expected)


@given(st.integers(0, 2**31), st.integers(2, 6))
def test_balanced_accuracy_equals_that_of_scikit_learn(seed, class_count):
    rng = np.random.default_rng(seed)
    probs, labels = rng.dirichlet(np.ones(class_count), 50), np.arange(50).clip(max=class_count - 1)
    expected = sklearn.balanced_accuracy_score(labels, probs.argmax(1))
    assert metrics.balanced_accuracy(probs, labels) == pytest.approx(expected)


def test_balanced_accuracy_omits_classes_without_images():
    assert metrics.balanced_accuracy(np.eye(3)[[0, 0, 0, 2]], [0, 0, 0, 1]) == 0.5


@given(st.integers(0, 2**31), st.sampled_from([0.1, 1.0]))
def test_smooth_ece_is_the_fixed_point_of_its_integral(seed, concentration):
    rng = np.random.default_rng(seed)
    probs = rng.dirichlet(np.full(3, concentration), 100)
    labels = (probs + 0.2 * rng.gumbel(size=probs.shape)).argmax(1)
    bandwidth, confidence, grid = metrics.smooth_ece(probs, labels), probs.max(1), np.linspace(0, 1, 1001)
    reflections = [sign * confidence + shift for sign in (1, -1) for shift in (-2, 0, 2)]
    kernel = sum(norm.pdf(grid[:, None], centres, bandwidth) for centres in reflections)
    smoothed = kernel @ (confidence - (probs.argmax(1) == labels)) / 100
    assert np.trapezoid(np.abs(smoothed), grid) == pytest.approx(bandwidth, abs=1e-4)


@pytest.mark.parametrize(("confidence", "hit_count"), [(1, 10), (1, 7), (1, 0), (0.6, 6), (0.6, 9)])
def test_smooth_ece_of_a_constant_confidence_is_its_gap_to_the_accuracy(confidence, hit_count):
    actual = metrics.smooth_ece([[1 - confidence, confidence]] * 10, np.arange(10) < hit_count)
    assert actual == pytest.approx(abs(confidence - hit_count / 10), abs=1e-9)
