"""Stratified subsets. They depend only on the data, not on the run's seed."""

import numpy as np

from uq_bench.core.seeds import SeedName, create_rng


def split_stratified(
    rows: np.ndarray, labels: np.ndarray, count: int, purpose: str, groups: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Divide `rows` into `count` rows stratified by `labels`, and the remainder, both sorted.

    For one `purpose`, which seeds the order, a smaller subset is contained in a larger one.
    Rows with equal values in `groups` stay on one side, so fewer than `count` may be returned.
    `groups` has no effect where the split without it divides no group.
    """
    shuffled = create_rng(SeedName.SUBSET, purpose).permutation(rows)
    selected, remaining = np.split(_interleave_classes(shuffled, labels), [count])
    if groups is not None and _has_duplicates(groups) and np.isin(groups[selected], groups[remaining]).any():
        selected, remaining = _split_by_group(shuffled, labels, count, groups)
    return np.sort(selected), np.sort(remaining)


def _has_duplicates(values: np.ndarray) -> bool:
    """Test for duplicates with one sort, which is much faster than the `np.isin` that it usually avoids."""
    return not np.diff(np.sort(values)).all()


def _interleave_classes(shuffled: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Order the `shuffled` rows so that every prefix is stratified."""
    by_class = np.argsort(labels[shuffled], kind="stable")
    _, first_indices, sizes = np.unique(labels[shuffled][by_class], return_index=True, return_counts=True)
    # Spread each class evenly over [0, 1].
    position, ranks = np.empty(len(shuffled)), np.arange(len(shuffled)) - np.repeat(first_indices, sizes)
    position[by_class] = (ranks + 0.5) / np.repeat(sizes, sizes)
    # Ties keep their shuffled order, or a small subset would contain only the lowest labels.
    return shuffled[np.argsort(position, kind="stable")]


def _split_by_group(
    shuffled: np.ndarray, labels: np.ndarray, count: int, groups: np.ndarray
) -> list[np.ndarray]:
    """Select entire groups in stratified order, skipping any that would exceed `count` rows."""
    rows = np.sort(shuffled)
    # A group is ordered by its lowest row. Its first shuffled row would favour large groups.
    _, first_indices, sizes = np.unique(groups[rows], return_index=True, return_counts=True)
    group_sizes = dict(zip(rows[first_indices].tolist(), sizes.tolist(), strict=True))
    selected = []
    for row in _interleave_classes(shuffled[np.isin(shuffled, rows[first_indices])], labels).tolist():
        if group_sizes[row] <= count:
            selected.append(row)
            count -= group_sizes[row]
    is_selected = np.isin(groups[rows], groups[selected])
    return [rows[is_selected], rows[~is_selected]]
