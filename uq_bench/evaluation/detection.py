"""OOD detection metrics of scores of shape (images,). A higher score means more uncertain.

The metrics depend only on the order of the scores, so these may have any range.
"""

import numpy as np
from numpy.typing import ArrayLike

from uq_bench.evaluation.checks import validate_scores


def auroc(in_scores: ArrayLike, out_scores: ArrayLike) -> float:
    """Return P(OOD score > in-distribution score). A tie counts half."""
    in_sorted, out_sorted = _sort_scores(in_scores, out_scores)
    below, not_above = (np.searchsorted(in_sorted, out_sorted, side) for side in ("left", "right"))
    return float((below + not_above).mean() / (2 * len(in_sorted)))


def aupr(in_scores: ArrayLike, out_scores: ArrayLike) -> float:
    """Return the average precision, with OOD as the positive class."""
    in_sorted, out_sorted = _sort_scores(in_scores, out_scores)
    fp, tp = (len(scores) - np.searchsorted(scores, out_sorted) for scores in (in_sorted, out_sorted))
    return float(np.mean(tp / (tp + fp)))


def fpr95(in_scores: ArrayLike, out_scores: ArrayLike) -> float:
    """Return the false positive rate at 95% recall, with OOD as the positive class (OpenOOD)."""
    in_sorted, out_sorted = _sort_scores(in_scores, out_scores)
    return float(np.mean(in_sorted >= out_sorted[len(out_sorted) // 20]))


def fpr95_in(in_scores: ArrayLike, out_scores: ArrayLike) -> float:
    """Return the false positive rate at 95% recall, with in-distribution as the positive class."""
    in_sorted, out_sorted = _sort_scores(in_scores, out_scores)
    return fpr95(-out_sorted, -in_sorted)


def _sort_scores(in_scores: ArrayLike, out_scores: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    in_sorted = np.sort(validate_scores(in_scores, "in_scores"))
    return in_sorted, np.sort(validate_scores(out_scores, "out_scores"))
