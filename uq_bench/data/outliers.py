"""Training outliers, disjoint from every evaluated image. Images are compared by content hash."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from uq_bench.core.cache import Cache, ChunkedArray
from uq_bench.core.errors import UserError
from uq_bench.data.duplicates import get_content_hashes
from uq_bench.data.module import ImageDataModule
from uq_bench.data.sources.source import LabelledImages
from uq_bench.data.splits import OodSplit, Split, StoredSplit

SEEN_SUFFIX = " (seen in training)"
"""Suffix of a held-out split of the outlier set, whose distribution the network was trained on."""


def load_training_outliers(pool: Split, task: ImageDataModule) -> StoredSplit:
    """Return `pool` as stored uint8 pixels in the task's shape, without the task's images."""
    cache = task.source.storage.cache
    rows = ChunkedArray(len(pool), _iterate_pixels(pool))
    arrays = cache("images", f"outliers {pool.name}", pool.fingerprint, [__name__], lambda: {"pixels": rows})
    images = LabelledImages(arrays["pixels"], np.zeros(len(pool), np.int64), ["outlier"])
    outliers = StoredSplit.from_images("outliers", images)
    kept_indices = np.flatnonzero(~task.find_task_images(outliers, always_read_train=True))
    if len(kept_indices) < len(outliers) / 2:
        raise UserError(f"Most of objective.outliers are {task.source.name}'s own images. Use another set.")
    return outliers.select_subset(kept_indices)


def exclude_training_outliers(
    split: OodSplit, outliers: StoredSplit, same_origin: bool, cache: Cache
) -> OodSplit:
    """Remove `outliers` from `split`. Append `SEEN_SUFFIX` to its name if they overlap or `same_origin`."""
    is_outlier = np.isin(get_content_hashes(split, cache), get_content_hashes(outliers, cache))
    if is_outlier.all():
        raise UserError(f"Every image of {split.name} is among objective.outliers. Remove it from suite.ood.")
    if not same_origin and not is_outlier.any():
        return split
    return replace(
        split,
        name=split.name + SEEN_SUFFIX,
        original=split.original.select_subset(np.flatnonzero(~is_outlier)),
    )


def _iterate_pixels(split: Split) -> Iterator[np.ndarray]:
    for images in split.iterate_batches(torch.device("cpu")):
        yield (255 * images).round().byte().permute(0, 2, 3, 1).contiguous().numpy()
