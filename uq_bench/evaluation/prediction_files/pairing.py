"""Sorts a split's rows into the order in which the report pairs them with those of another file.

The report pairs two splits row by row if their fingerprints are equal. Pairing unrelated rows only widens
an interval to that of an unpaired comparison, provided that their order is independent of the predictions.
"""

import posixpath
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from uq_bench.core.digests import compute_digest
from uq_bench.evaluation.per_sample import SCORE, PerSampleResults
from uq_bench.evaluation.prediction_files.predictions import SplitRows

IMAGE_SUFFIX = re.compile(r"\.(jpe?g|png|bmp|gif|tiff?|webp|ppm|pgm)$", re.IGNORECASE)
ORDER_COLUMNS = ("log_odds", "nll", "brier", "predicted", f"{SCORE}entropy")
MIN_ORDER_CORRELATION, MIN_ORDER_Z_SCORE = 0.2, 4


class Pairing(NamedTuple):
    order: np.ndarray
    """A permutation of the split's rows."""
    fingerprint: str
    note: str | None = None


def compute_pairing(
    split: SplitRows, name_columns: Sequence[Sequence[str]], results: PerSampleResults
) -> Pairing:
    """Return the canonical row order of `split`, by image name if available, and its fingerprint."""
    row_count = len(split.rows)
    labels = np.zeros(row_count, int) if split.labels is None else split.labels
    names = _select_image_names(split.rows, name_columns, labels)
    order = np.arange(row_count)
    if names and not _are_row_numbers(names):
        order = np.lexsort((labels, np.array(names)))
        # Label indices depend on the order of the columns, so they enter only where names repeat.
        tie_breakers = labels[order] if len(set(names)) < row_count else None
        return Pairing(order, compute_digest(sorted(names), tie_breakers))
    if names:
        order = np.argsort(list(map(int, names)))
    labels = labels[order]
    fingerprint = compute_digest(row_count, None if split.labels is None else labels)
    columns = [results[name][order] for name in ORDER_COLUMNS if name in results]
    if not any(_correlates_with_order(column, labels) for column in columns):
        return Pairing(order, fingerprint)
    # Two files that are both sorted by confidence would agree row by row, and get too narrow an interval.
    generator = np.random.default_rng(int(compute_digest(*columns), 16))
    order[np.argsort(labels, kind="stable")] = order[np.lexsort((generator.random(row_count), labels))]
    note = (
        f"The rows of {split.name} have no image names and their order depends on the predictions, "
        "so their comparisons are unpaired."
    )
    return Pairing(order, fingerprint, note)


def _select_image_names(
    rows: np.ndarray, name_columns: Sequence[Sequence[str]], labels: np.ndarray
) -> list[str]:
    """Return the first column that identifies most of `rows`, or an empty list."""
    for column in name_columns:
        paths = [column[row] for row in rows]
        if all(paths) and 2 * _count_distinct(paths, labels) > len(paths):
            return _shorten_paths(paths, labels)
    return []


def _shorten_paths(paths: Sequence[str], labels: np.ndarray) -> list[str]:
    """Strip the machine-specific directories and suffixes that are not needed to distinguish images."""
    paths = [posixpath.normpath(path.replace("\\", "/")).lstrip("/") for path in paths]
    file_names = [posixpath.basename(path) for path in paths]
    stems = [IMAGE_SUFFIX.sub("", name) for name in file_names]
    for names in (stems, file_names):
        if _count_distinct(names, labels) == _count_distinct(paths, labels):
            return names
    root = posixpath.commonpath(paths)
    return [path.removeprefix(f"{root}/") for path in paths]


def _count_distinct(names: Sequence[str], labels: np.ndarray) -> int:
    return len(set(zip(names, labels.tolist(), strict=True)))


def _are_row_numbers(names: Sequence[str]) -> bool:
    """Return whether `names` are consecutive integers, which order rows but do not identify images."""
    if not all(map(str.isdecimal, names)):
        return False
    numbers = sorted(map(int, names))
    return numbers == list(range(numbers[0], numbers[0] + len(numbers)))


def _correlates_with_order(values: np.ndarray, labels: np.ndarray) -> bool:
    """Test Spearman's correlation between `values` and the row index, within classes."""
    if not (degrees_of_freedom := len(labels) - len(np.unique(labels))):
        return False
    value_ranks, row_ranks = (_rank_within_classes(key, labels) for key in (values, np.arange(len(labels))))
    scale = np.linalg.norm(value_ranks) * np.linalg.norm(row_ranks)
    threshold = max(MIN_ORDER_CORRELATION, MIN_ORDER_Z_SCORE / np.sqrt(degrees_of_freedom))
    return bool(abs(value_ranks @ row_ranks) > threshold * scale)


def _rank_within_classes(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return mid-ranks, centred on 0 and divided by the size of their class."""
    levels = np.unique(values, return_inverse=True)[1]
    _, groups, sizes = np.unique(labels * len(values) + levels, return_inverse=True, return_counts=True)
    ranks = (sizes.cumsum() - sizes / 2)[groups]
    class_sizes = np.bincount(labels)
    return (ranks - (class_sizes.cumsum() - class_sizes / 2)[labels]) / class_sizes[labels]
