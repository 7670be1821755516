"""An estimate of ECE that can be compared between predictors.

The plug-in ECE signs each image's gap (confidence − correctness) by the sum over its bin, which includes
that gap. Sampling noise therefore counts as miscalibration, and more so at a lower accuracy: the expected
value is an upper bound on the true ECE. The leave-one-out ECE signs each gap by the other images of its bin.
Its expected value is a lower bound, which is exact for a calibrated predictor.

ECE has no unbiased estimator. In units of a bin's standard error, the bias of the plug-in ECE reaches +0.8
and that of the leave-one-out ECE −0.4, so weights of 1/3 and 2/3 balance them. The bias that remains does
not decrease with more seeds, so the test allows for it, in proportion to the distance between the two.

Where images form groups, an image's whole group is left out, because near-copies share their gaps.
"""

from typing import NamedTuple

import numpy as np

from uq_bench.evaluation.per_sample import PerSampleResults, compute_confidence

BIN_COUNT = 15
PLUG_IN_WEIGHT = 1 / 3
RESIDUAL_BIAS_FRACTION = 0.2
"""A fraction of plug-in − leave-one-out, chosen by simulation. With 0, three seeds give a level of 11%."""
SIGN_WIDTH = 2 / 3
"""In standard errors of a bin. tanh(sum / width) replaces the sign, to make the estimate smooth."""
MAX_BERNOULLI_VARIANCE = 0.25


class DebiasedEce(NamedTuple):
    value: float
    residual_bias: float
    """The magnitude of the bias that `value` may still have, in either direction."""
    influences: np.ndarray


def estimate_debiased_ece(results: PerSampleResults, groups: np.ndarray | None = None) -> DebiasedEce:
    """Return 1/3 · plug-in ECE + 2/3 · leave-one-out ECE, and its influences of shape (image count,).

    `groups` has the group code of each image, or is None for independent images.
    """
    confidences = compute_confidence(results)
    gaps = confidences - (results["rank"] == 0)
    bin_indices = (np.ceil(BIN_COUNT * confidences) - 1).astype(np.intp)

    def sum_within_bins(values: np.ndarray) -> np.ndarray:
        return np.bincount(bin_indices, values)[bin_indices]

    cells = (
        None
        if groups is None
        else np.unique(groups * np.int64(BIN_COUNT) + bin_indices, return_inverse=True)[1]
    )

    def sum_within_group_and_bin(values: np.ndarray) -> np.ndarray:
        return values if cells is None else np.bincount(cells, values)[cells]

    # The width must not depend on the labels, and must be positive where every confidence is 1.
    variances = sum_within_group_and_bin(confidences * (1 - confidences))
    widths = SIGN_WIDTH * np.sqrt(sum_within_bins(variances) + MAX_BERNOULLI_VARIANCE)
    gap_sums = sum_within_bins(gaps)
    soft_signs = np.tanh((gap_sums - sum_within_group_and_bin(gaps)) / widths)
    plug_in, leave_one_out = gaps * np.sign(gap_sums), gaps * soft_signs
    terms = PLUG_IN_WEIGHT * plug_in + (1 - PLUG_IN_WEIGHT) * leave_one_out

    # Each gap also changes the soft signs of the other images in its bin.
    slopes = gaps * (1 - soft_signs**2) / widths
    indirect_terms = (
        (1 - PLUG_IN_WEIGHT) * gaps * (sum_within_bins(slopes) - sum_within_group_and_bin(slopes))
    )
    residual_bias = RESIDUAL_BIAS_FRACTION * (plug_in.mean() - leave_one_out.mean())
    return DebiasedEce(float(terms.mean()), float(residual_bias), terms + indirect_terms)
