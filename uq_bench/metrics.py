"""The metrics of `results.csv`, for any predictions. They take lists, arrays or tensors."""

from uq_bench.evaluation.classification import (
    accuracy,
    augrc,
    aurc,
    balanced_accuracy,
    brier,
    ece,
    mmc,
    nll,
    smooth_ece,
)
from uq_bench.evaluation.detection import aupr, auroc, fpr95, fpr95_in

__all__ = [
    "accuracy",
    "augrc",
    "aupr",
    "aurc",
    "auroc",
    "balanced_accuracy",
    "brier",
    "ece",
    "fpr95",
    "fpr95_in",
    "mmc",
    "nll",
    "smooth_ece",
]
