"""Classification metrics in float64. `probs` has shape (images, classes), and `labels` (images,)."""

__lazy_modules__ = ["scipy.fft", "scipy.optimize"]

import numpy as np
from numpy.typing import ArrayLike
from scipy.fft import dct, idct
from scipy.optimize import brentq

from uq_bench.core.errors import UserError
from uq_bench.evaluation.checks import validate_labels, validate_probs

SMOOTHING_BIN_COUNT = 2**13


def accuracy(probs: ArrayLike, labels: ArrayLike, top: int = 1) -> float:
    """Return the fraction of images whose label is among the `top` most probable classes."""
    if top < 1:
        raise UserError(f"top must be 1 or more, not {top}.")
    probs = validate_probs(probs)
    return float(np.mean(compute_label_ranks(probs, validate_labels(labels, probs)) < top))


def balanced_accuracy(probs: ArrayLike, labels: ArrayLike) -> float:
    """Return the mean recall of the classes that occur in `labels`."""
    probs = validate_probs(probs)
    labels = validate_labels(labels, probs)
    return compute_mean_recall(labels, probs.argmax(1) == labels)


def nll(probs: ArrayLike, labels: ArrayLike) -> float:
    """Return the mean of −log p(label), in nats. It is infinite if a label has probability 0."""
    probs = validate_probs(probs)
    with np.errstate(divide="ignore"):
        return float(0.0 - np.log(gather_at_labels(probs, validate_labels(labels, probs))).mean())


def brier(probs: ArrayLike, labels: ArrayLike) -> float:
    """Return the mean of ‖p − onehot(label)‖², which is in [0, 2]."""
    probs = validate_probs(probs)
    return float(compute_squared_errors(probs, validate_labels(labels, probs)).mean())


def mmc(probs: ArrayLike) -> float:
    """Return the mean maximum confidence."""
    return float(validate_probs(probs).max(1).mean())


def ece(probs: ArrayLike, labels: ArrayLike, bins: int = 15) -> float:
    """Return the top-class expected calibration error, over `bins` equal-width, right-closed bins."""
    probs = validate_probs(probs)
    return compute_calibration_error(probs.max(1), probs.argmax(1) == validate_labels(labels, probs), bins)


def smooth_ece(probs: ArrayLike, labels: ArrayLike) -> float:
    """Return the top-class calibration error under a Gaussian kernel whose bandwidth equals that error."""
    probs = validate_probs(probs)
    return compute_smooth_calibration_error(probs.max(1), probs.argmax(1) == validate_labels(labels, probs))


def aurc(probs: ArrayLike, labels: ArrayLike) -> float:
    """Return the area under the risk–coverage curve, with images ranked by confidence."""
    probs = validate_probs(probs)
    return float(
        compute_selective_risks(probs.max(1), probs.argmax(1) == validate_labels(labels, probs)).mean()
    )


def augrc(probs: ArrayLike, labels: ArrayLike) -> float:
    """Return the area under P(error and accepted) against coverage, with images ranked by confidence."""
    probs = validate_probs(probs)
    return compute_generalized_risk_area(probs.max(1), probs.argmax(1) == validate_labels(labels, probs))


def gather_at_labels(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return values[np.arange(len(labels)), labels]


def compute_label_ranks(probs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return each label's rank, 0 for the top class. Ties go to the lower index, as with argmax."""
    label_probs = gather_at_labels(probs, labels)[:, None]
    is_lower_class = np.arange(probs.shape[1]) < labels[:, None]
    return np.where(is_lower_class, probs >= label_probs, probs > label_probs).sum(1)


def compute_squared_errors(probs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return np.square(probs - (np.arange(probs.shape[1]) == labels[:, None])).sum(1)


def compute_calibration_bins(
    confidence: np.ndarray, correct: np.ndarray, bins: int = 15
) -> tuple[np.ndarray, ...]:
    """Return the fraction of images, the mean confidence and the accuracy of each non-empty bin."""
    if bins < 1:
        raise UserError(f"bins must be 1 or more, not {bins}.")
    indices = np.searchsorted(np.arange(1, bins) / bins, confidence, side="left")
    sums = np.array([np.bincount(indices, weights) for weights in (None, confidence, correct)])
    counts, confidences, hits = sums[:, sums[0] > 0]
    return counts / len(indices), confidences / counts, hits / counts


def compute_calibration_error(confidence: np.ndarray, correct: np.ndarray, bins: int = 15) -> float:
    """Return Σ_b (n_b / n) |confidence_b − accuracy_b| over the bins b."""
    weights, confidences, accuracies = compute_calibration_bins(confidence, correct, bins)
    return float(weights @ np.abs(confidences - accuracies))


def compute_smooth_calibration_error(confidence: np.ndarray, correct: np.ndarray) -> float:
    """Return the σ that equals ∫₀¹ |mean_i K_σ(t, c_i) (c_i − y_i)| dt (Błasiok and Nakkiran, 2023).

    c is `confidence` and y is `correct`. K_σ is a Gaussian kernel reflected at 0 and 1, so it multiplies
    the k-th cosine coefficient of the residuals by exp(−(π k σ)² / 2).
    """
    indices = np.minimum(confidence * SMOOTHING_BIN_COUNT, SMOOTHING_BIN_COUNT - 1).astype(np.int64)
    coefficients = dct(np.bincount(indices, confidence - correct, SMOOTHING_BIN_COUNT) / len(indices))
    frequencies = np.pi * np.arange(SMOOTHING_BIN_COUNT)

    def compute_excess_error(bandwidth: float) -> float:
        return np.abs(idct(coefficients * np.exp(-np.square(frequencies * bandwidth) / 2))).sum() - bandwidth

    # The error is at most 1 up to rounding, and does not increase with σ, so the root is unique.
    return float(brentq(compute_excess_error, 0, 2))


def compute_mean_recall(labels: np.ndarray, correct: np.ndarray) -> float:
    """Return the mean of `correct` within each class that occurs in `labels`, averaged over those classes."""
    _, groups, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    return float(np.mean(np.bincount(groups, correct) / sizes))


def compute_generalized_risk_area(confidence: np.ndarray, correct: np.ndarray) -> float:
    """Return the trapezoidal area under coverage × selective risk against coverage, from (0, 0)."""
    coverages = np.linspace(0, 1, len(correct) + 1)
    return float(np.trapezoid(coverages * np.r_[0, compute_selective_risks(confidence, correct)], coverages))


def compute_selective_risks(confidence: np.ndarray, correct: np.ndarray) -> np.ndarray:
    """Return the error rate of the k most confident images, for k = 1..n, averaged over tie orders."""
    _, groups, sizes = np.unique(-confidence, return_inverse=True, return_counts=True)
    errors = np.repeat(np.bincount(groups, ~correct) / sizes, sizes)
    return errors.cumsum() / np.arange(1, len(errors) + 1)
