from math import inf, nan

import numpy as np
import pytest
import torch

from uq_bench import metrics
from uq_bench.core.errors import UserError

PROBS = [[0.75, 0.25], [0.5, 0.5]]


@pytest.mark.parametrize(
    "metric",
    [
        metrics.accuracy,
        metrics.nll,
        metrics.brier,
        metrics.ece,
        metrics.aurc,
        metrics.augrc,
        metrics.smooth_ece,
        metrics.balanced_accuracy,
    ],
)
@pytest.mark.parametrize(
    ("probs", "labels", "cause"),
    [
        ([[0.5, 0.5], [2.0, -1.0]], [0, 1], "Row 1 .* apply a softmax"),
        ([[0.5, 0.6]], [0], "does not sum to 1"),
        ([[inf, 0]], [0], "does not sum to 1"),
        ([[0.5, 0.5], [nan, 1]], [0, 1], "Row 1 of probs is NaN"),
        ([0.2, 0.8], [0, 1], "give both columns"),
        ([[1.0], [1.0]], [0, 0], "give both columns"),
        ([[1, 0], [1]], [0, 1], "not an array of numbers"),
        ([], [], "empty"),
        (PROBS, [0], "one label for each of 2 rows"),
        (PROBS, [[1, 0], [0, 1]], "one label for each"),
        (PROBS, [0, 2], "Row 1 has the label 2"),
        (PROBS, [-1, 0], "label -1"),
        (PROBS, [0.5, 0], r"label 0\.5"),
        (PROBS, ["cat", "dog"], "labels is not an array of numbers"),
    ],
)
def test_invalid_predictions_are_rejected(metric, probs, labels, cause):
    with pytest.raises(UserError, match=cause):
        metric(probs, labels)


@pytest.mark.parametrize("metric", [metrics.auroc, metrics.aupr, metrics.fpr95, metrics.fpr95_in])
@pytest.mark.parametrize(
    ("scores", "cause"), [([1, nan], "NaN"), ([], "empty"), (PROBS, "one score for each")]
)
def test_invalid_scores_are_rejected(metric, scores, cause):
    with pytest.raises(UserError, match=f"out_scores.*{cause}"):
        metric([1, 2], scores)


@pytest.mark.parametrize("metric", [metrics.ece, metrics.accuracy])
def test_zero_bins_or_top_is_rejected(metric):
    with pytest.raises(UserError, match="must be 1 or more"):
        metric(PROBS, [0, 1], 0)


@pytest.mark.parametrize(
    "probs",
    [PROBS, np.array(PROBS, "f2"), torch.tensor(PROBS).bfloat16(), torch.tensor(PROBS, requires_grad=True)],
)
def test_lists_arrays_and_tensors_give_the_same_value(probs):
    assert metrics.nll(probs, torch.tensor([1, 0])) == pytest.approx(np.log(8) / 2, rel=1e-12)
