"""Intervals and tests for a paired difference that varies with both the seed and the test images.

Seeds and images are crossed. The variance over S seeds covers everything that depends on the seed. It
omits the variance that all seeds share through the same test images, which is the covariance between
the seeds' influences. The two are combined as Banerjee (1961) proposed, each with its own quantile:

    half-width² = t²(S − 1) · variance over seeds / S  +  z² · (shared variance + squared bias)

Satterthwaite's degrees of freedom would give narrower intervals, but with three seeds those cover as
little as 92%, and less still in the tails that a correction for many tests relies on.

Where images form groups, each group is one sample, and a t quantile for their number replaces z.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri, stdtrit

SIGNIFICANCE_LEVEL = 0.05
MIN_P_VALUE = 1e-12
TOLERANCE = 1e-12


class Difference(NamedTuple):
    mean: float
    seed_count: int
    seed_variance: float
    image_variance: float
    squared_bias: float = 0.0
    """The squared bias of the estimator, nonzero for ECE. More seeds do not reduce it."""
    group_count: float = math.inf
    """The effective number of groups of images; infinite for independent images."""

    def compute_half_width(self, level: float = SIGNIFICANCE_LEVEL) -> float:
        if self.group_count <= 1:
            return math.inf
        t, z = (stdtrit(max(count - 1, 1), level / 2) for count in (self.seed_count, self.group_count))
        return math.sqrt(t**2 * self.seed_variance + z**2 * (self.image_variance + self.squared_bias))

    @property
    def p_value(self) -> float:
        """The significance level at which the interval's boundary is zero."""
        if abs(self.mean) < TOLERANCE or self.group_count <= 1:
            return 1.0
        if self.compute_half_width(MIN_P_VALUE) <= abs(self.mean):
            return MIN_P_VALUE
        return math.exp(
            brentq(lambda x: self.compute_half_width(math.exp(x)) - abs(self.mean), math.log(MIN_P_VALUE), 0)
        )


def estimate_paired_difference(differences: np.ndarray, influences: np.ndarray) -> Difference:
    """Estimate the mean difference and its variance components.

    `differences` has shape (seed count,). `influences` has shape (seed count, image count), and is scaled as
    `Estimate.influences` is.
    """
    seed_count, total_variance = len(differences), float(np.square(influences.mean(0)).sum())
    if seed_count == 1:
        return Difference(float(differences[0]), 1, 0.0, total_variance)
    unshared = float(influences.var(0, ddof=1).sum()) / seed_count
    # Accuracy is discrete, so seeds can tie by chance although their per-image results differ.
    seed_variance = (
        float(differences.var(ddof=1)) / seed_count if np.ptp(differences) > TOLERANCE else unshared
    )
    return Difference(
        float(differences.mean()), seed_count, seed_variance, max(total_variance - unshared, 0.0)
    )


def compute_effective_count(groups: np.ndarray) -> float:
    """Return Kish's effective number of groups, (Σ size)² / Σ size², from the code of each image."""
    sizes = np.unique(groups, return_counts=True)[1]
    return float(sizes.sum() ** 2 / (sizes @ sizes))


def compute_wilson_interval(rate: float, sample_count: float) -> tuple[float, float]:
    """Return Wilson's 95% interval for a `rate` that was observed on `sample_count` samples."""
    weight = ndtri(SIGNIFICANCE_LEVEL / 2) ** 2 / sample_count
    centre, radius = rate + weight / 2, math.sqrt(weight * (rate * (1 - rate) + weight / 4))
    return float(max(centre - radius, 0) / (1 + weight)), float(min((centre + radius) / (1 + weight), 1))


def apply_holm_correction(p_values: Sequence[float], family_size: int | None = None) -> list[float]:
    """Adjust `p_values` to control the family-wise error rate.

    `family_size` is the number of tests that `p_values` were selected from; by default `len(p_values)`.
    """
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    factors = (family_size or len(order)) - np.arange(len(order))
    adjusted[order] = np.maximum.accumulate(np.take(p_values, order) * factors)
    return adjusted.clip(max=1).tolist()
