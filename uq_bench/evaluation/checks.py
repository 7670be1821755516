"""Validates the arguments of the public metrics, and converts them to NumPy arrays."""

from typing import Any

import numpy as np

from uq_bench.core.errors import UserError

SUM_TOLERANCE = 1e-2  # wide enough for bfloat16, and for values printed to three decimals


def validate_probs(probs: Any) -> np.ndarray:
    """Return `probs` as float64 of shape (images, classes), or raise `UserError`."""
    probs = _convert_to_float64(probs, "probs")
    if probs.ndim != 2 or probs.shape[1] < 2:
        raise UserError(
            f"probs must be images × classes, not the shape {probs.shape}. "
            "For two classes, give both columns."
        )
    is_invalid = flag_invalid_rows(probs)
    if is_invalid.any():
        raise UserError(
            f"Row {is_invalid.argmax()} of probs has a negative entry or does not sum to 1. "
            "If these are logits, apply a softmax first."
        )
    return probs.clip(max=1)


def flag_invalid_rows(probs: np.ndarray) -> np.ndarray:
    """Return a mask of the rows with a negative entry, or a sum not within `SUM_TOLERANCE` of 1."""
    return (probs < 0).any(1) | ~(np.abs(probs.sum(1) - 1) <= SUM_TOLERANCE)


def validate_labels(labels: Any, probs: np.ndarray) -> np.ndarray:
    """Return `labels` as one int64 class index for each row of `probs`, or raise `UserError`."""
    labels = _convert_to_float64(labels, "labels")
    if labels.shape != (len(probs),):
        raise UserError(f"Expected one label for each of {len(probs)} rows, not the shape {labels.shape}.")
    is_invalid = ~np.isin(labels, np.arange(probs.shape[1]))
    if is_invalid.any():
        row = is_invalid.argmax()
        raise UserError(
            f"Row {row} has the label {labels[row]:g}, but classes run from 0 to {probs.shape[1] - 1}."
        )
    return labels.astype(np.int64)


def validate_scores(scores: Any, name: str) -> np.ndarray:
    """Return `scores` as float64 of shape (images,), or raise a `UserError` that cites `name`."""
    scores = _convert_to_float64(scores, name)
    if scores.ndim != 1:
        raise UserError(f"{name} must hold one score for each image, not the shape {scores.shape}.")
    return scores


def _convert_to_float64(values: Any, name: str) -> np.ndarray:
    if hasattr(values, "detach"):  # a tensor, detected without importing torch
        values = values.detach().cpu().double()
    try:
        array = np.atleast_1d(np.asarray(values, dtype=np.float64))
    except (TypeError, ValueError) as error:
        raise UserError(f"{name} is not an array of numbers: {error}") from None
    if not array.size:
        raise UserError(f"{name} is empty.")
    if np.isnan(array).any():
        raise UserError(f"Row {np.argwhere(np.isnan(array))[0, 0]} of {name} is NaN.")
    return array
