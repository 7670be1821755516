"""Detects images that occur in two loaders, by a digest of their contents."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import combinations
from typing import Any, NoReturn

import numpy as np
import torch
import xxhash
from torch import Tensor

from uq_bench.core.errors import UserError

MAX_DUPLICATE_FRACTION = 0.1
MAX_DUPLICATE_COUNT = 2
"""A loader is rejected if its duplicates exceed both limits, or if it has no other image."""

logger = logging.getLogger(__name__)


def compute_image_digests(images: Tensor) -> np.ndarray:
    """Return one int64 for each image, independent of the batch, the device and the memory format."""
    values = images.detach().reshape(-1).contiguous().cpu()
    rows = values.view(torch.uint8).numpy().reshape(len(images), -1)
    return np.fromiter(map(xxhash.xxh3_64_intdigest, rows), np.uint64, len(rows)).view(np.int64)


class OverlapFilter:
    """Records the digests of one loader's images, and removes the images that other loaders contain."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.digests: np.ndarray | None = None
        """Sorted. None until a pass has completed."""
        self._digest_getters: dict[str, Callable[[], np.ndarray]] = {}
        self._has_duplicates = False

    def exclude(self, name: str, get_digests: Callable[[], np.ndarray]) -> None:
        """Remove the images of the loader `name`. `get_digests` is called when a pass starts."""
        self._digest_getters[name] = get_digests

    def filter_batches(
        self, batches: Iterable[tuple[Tensor, Tensor | None]]
    ) -> Iterator[tuple[Tensor, Tensor | None]]:
        if self.digests is not None and not self._has_duplicates:
            yield from batches
            return
        excluded_digests = {name: get_digests() for name, get_digests in self._digest_getters.items()}
        batch_digests, duplicate_counts = [], Counter[str]()
        for images, labels in batches:
            batch_digests.append(digests := compute_image_digests(images))
            is_kept = np.ones(len(digests), dtype=bool)
            for name, excluded in excluded_digests.items():
                is_duplicate = excluded.take(excluded.searchsorted(digests), mode="clip") == digests
                duplicate_counts[name] += int((is_duplicate & is_kept).sum())
                is_kept &= ~is_duplicate
            if is_kept.all():
                yield images, labels
            elif is_kept.any():
                mask = torch.from_numpy(is_kept)
                yield images[mask], None if labels is None else labels[mask]
        self._finish_pass(np.concatenate(batch_digests), +duplicate_counts)

    def _finish_pass(self, digests: np.ndarray, duplicate_counts: Counter[str]) -> None:
        duplicate_count = duplicate_counts.total()
        summary = (
            f"{duplicate_count} of the {len(digests)} images in {self.name} are also in "
            f"{' or '.join(duplicate_counts)}"
        )
        limit = max(MAX_DUPLICATE_COUNT, MAX_DUPLICATE_FRACTION * len(digests))
        if duplicate_count > limit or duplicate_count == len(digests):
            _raise_overlap_error(summary)
        if duplicate_count and self.digests is None:
            logger.warning("%s, and are excluded from %s.", summary, self.name)
        self.digests, self._has_duplicates = np.unique(digests), duplicate_count > 0


def validate_distinct_sources(sources: Mapping[str, Any]) -> None:
    """Reject one loader or dataset in two roles without reading it, even if it augments its images."""
    for (name, source), (other_name, other_source) in combinations(sources.items(), 2):
        reads_full_dataset = all(
            hasattr(getattr(getattr(loader, "batch_sampler", None), "sampler", None), "data_source")
            for loader in (source, other_source)
        )
        if source is other_source or (reads_full_dataset and source.dataset is other_source.dataset):
            names = sorted([name, other_name])
            _raise_overlap_error(f"{names[0]} and {names[1]} are the same images")


def _raise_overlap_error(summary: str) -> NoReturn:
    raise UserError(
        f"{summary}, which biases the results. Pass disjoint sets, as from torch.utils.data.random_split."
    )
