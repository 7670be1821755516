import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

from uq_bench import metrics

SCORES = st.lists(st.integers(-8, 8), min_size=1, max_size=70)  # a small range, for many ties


def compute_reference_fpr95(positive, scores):
    fpr, tpr, _ = roc_curve(positive, scores, drop_intermediate=False)
    return fpr[np.argmax(tpr >= 0.95)]


@settings(max_examples=100)
@given(SCORES, SCORES)
def test_against_scikit_learn_with_ties(inside, outside):
    scores = np.array(inside + outside)
    is_out = np.arange(len(scores)) >= len(inside)
    assert metrics.auroc(inside, outside) == pytest.approx(roc_auc_score(is_out, scores))
    assert metrics.aupr(inside, outside) == pytest.approx(average_precision_score(is_out, scores))
    assert metrics.fpr95(inside, outside) == pytest.approx(compute_reference_fpr95(is_out, scores))
    assert metrics.fpr95_in(inside, outside) == pytest.approx(compute_reference_fpr95(~is_out, -scores))


@pytest.mark.parametrize("count", [19, 20, 21, 40, 100])
def test_the_threshold_is_the_first_to_reach_95_percent(count):
    scores = np.arange(count)
    expected = compute_reference_fpr95([0] * count + [1] * count, np.concatenate([scores, scores]))
    assert metrics.fpr95(scores, scores) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("in_scores", "out_scores"),
    [([0.8, 0.9], [1.1, 1.2]), ([18, 19], [20, 21]), ([1], [1 + 1e-12]), ([-np.inf, 0], [1e300, np.inf])],
)
def test_scores_may_have_any_range(in_scores, out_scores):
    assert metrics.auroc(in_scores, out_scores) == metrics.aupr(in_scores, out_scores) == 1


def test_fpr95_and_fpr95_in_use_opposite_positive_classes():
    in_scores, out_scores = -np.array([0.9, 0.8, 0.7, 0.1]), -np.array([0.5, 0.4, 0.3, 0.2])
    assert (metrics.fpr95(in_scores, out_scores), metrics.fpr95_in(in_scores, out_scores)) == (0.25, 1.0)
