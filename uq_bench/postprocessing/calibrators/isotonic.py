"""Isotonic regression of each class against the rest."""

import numpy as np
import torch
from sklearn.isotonic import IsotonicRegression
from torch import Tensor

from uq_bench.postprocessing.calibrators.classwise import ClasswiseCalibrator

MIN_VALUE = 1e-30
"""Makes an image uniform if every class maps to 0."""


class IsotonicCalibration(ClasswiseCalibrator):
    """(n q + 1 / K) / (n + 1), with q_k ∝ g_k(p_k), for K classes and n validation images.

    g_k is the non-decreasing least-squares fit to the indicator of class k. It is linear between its knots
    and constant outside them. For a class with no validation image it is the identity.
    """

    def fit_log_probs(self, log_probs: Tensor, labels: Tensor) -> None:
        columns, targets = log_probs.exp().T.numpy(force=True), labels.numpy(force=True)
        curves = [_fit_curve(probs, targets == index) for index, probs in enumerate(columns)]
        # Knots outside [0, 1] make g_k constant at both ends, and pad each curve to 2^m + 1 knots.
        knot_count = 2 ** max(len(knots) for knots, _ in curves).bit_length() + 1
        padded = []
        for knots, values in curves:
            grid = np.concatenate([[-1], knots, np.arange(2, knot_count - len(knots) + 1)])
            padded.append([grid, np.interp(grid, knots, values)])
        all_knots, all_values = np.stack(padded, axis=-1)
        self.keep({"knots": all_knots, "knot_values": all_values})

    def compute_logits(self, log_probs: Tensor) -> Tensor:
        probs, knots, values = log_probs.exp(), self.fitted["knots"], self.fitted["knot_values"]
        # An unrolled binary search, because ONNX has no operator for torch.searchsorted.
        lower, stride = torch.zeros_like(probs, dtype=torch.int64), len(knots) - 1
        while stride := stride // 2:
            lower = torch.where(knots.gather(0, lower + stride) <= probs, lower + stride, lower)
        left, right = knots.gather(0, lower), knots.gather(0, lower + 1)
        fraction = (probs - left) / (right - left)
        mapped = (1 - fraction) * values.gather(0, lower) + fraction * values.gather(0, lower + 1) + MIN_VALUE
        return self.mix_uniform(mapped / mapped.sum(1, keepdim=True)).log()


def _fit_curve(probs: np.ndarray, is_positive: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the increasing knots of g_k, and its values there."""
    if not is_positive.any():
        return np.array([0.0, 1.0]), np.array([0.0, 1.0])
    regression = IsotonicRegression().fit(probs, is_positive)
    return regression.X_thresholds_, regression.y_thresholds_
