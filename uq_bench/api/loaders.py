"""Reads any iterable of batches, which may shuffle, drop its last batch, lack a length, or be an iterator."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset

from uq_bench.api.class_mapping import LabelMap, find_class_mapping
from uq_bench.api.overlap import OverlapFilter
from uq_bench.core.errors import UserError
from uq_bench.core.progress import create_progress_bar

Pair = tuple[Tensor, Tensor | None]
"""Images and their labels."""
LOADER_OPTIONS = (
    *("collate_fn", "generator", "in_order", "pin_memory", "num_workers", "worker_init_fn"),
    *("multiprocessing_context", "persistent_workers", "prefetch_factor", "timeout"),
)
"""The arguments of `DataLoader` that do not define its batches."""


class Loader:
    """Validates a user's `batches`, aligns their labels, and removes images that other loaders contain.

    Args:
        name: The loader's role or split name, such as `val` or `ood/far`.
        labelled: If False, labels are ignored.
    """

    def __init__(self, name: str, batches: Any, labelled: bool = True) -> None:
        is_map_dataset = isinstance(batches, Dataset) and not isinstance(batches, IterableDataset)
        if is_map_dataset or isinstance(batches, Tensor | np.ndarray) or not isinstance(batches, Iterable):
            raise UserError(
                f"{name} must yield batches, and a {type(batches).__name__} does not. "
                "Pass a DataLoader, or a list such as [(images, labels)]."
            )
        self.name, self.labelled, self.batches = name, labelled, _keep_last_batch(batches)
        self.is_iterator = isinstance(batches, Iterator)
        self.source, self.class_mapping = batches, find_class_mapping(name, batches) if labelled else None
        self.label_map: LabelMap | None = None
        self.overlap_filter = OverlapFilter(name)
        self._peeked_pass: Iterator[Pair] | None = None
        self._image_count: int | None = None
        self._channel_extrema: list[Tensor] = []
        self._shape = torch.Size()

    @property
    def value_range(self) -> Tensor:
        """The minimum and maximum of each channel, broadcast to the shape 2 × the image shape."""
        bounds = torch.stack(torch.cat(self._channel_extrema).aminmax(dim=0))
        return bounds[..., None].expand(-1, -1, self._shape[1:].numel()).reshape(2, *self._shape)

    def peek_images(self) -> Tensor:
        """Return up to two images of the first batch. The next pass includes that batch."""
        pairs = self._read_batches()
        first = next(pairs)
        self._peeked_pass = chain([first], pairs)
        return first[0][:2]

    def __iter__(self) -> Iterator[Pair]:
        peeked_pass, self._peeked_pass = self._peeked_pass, None
        for images, labels in self.overlap_filter.filter_batches(peeked_pass or self._read_batches()):
            yield images, labels if labels is None or self.label_map is None else self.label_map.apply(labels)

    def get_digests(self) -> np.ndarray:
        """Return the sorted digests of the images. This reads the loader if no pass has completed."""
        if self.overlap_filter.digests is None:
            for _ in self.overlap_filter.filter_batches(self._peeked_pass or self._read_batches()):
                self._peeked_pass = None
        assert self.overlap_filter.digests is not None
        return self.overlap_filter.digests

    def _read_batches(self) -> Iterator[Pair]:
        count = 0
        for images, labels in map(self._unpack_batch, create_progress_bar(self.batches, self.name)):
            count += len(images)
            if len(images):
                self._update_range(images)
                yield images, labels
        if not count:
            raise UserError(
                f"{self.name} yielded no images. If it is an exhausted iterator, pass a new one"
                + (", as iter(loader)." if self._image_count else ".")
            )
        if self._image_count not in (None, count):
            raise UserError(
                f"{self.name} yielded {self._image_count} images in one pass and {count} in the next. "
                "Pass iter(loader) to read it once."
            )
        self._image_count = count

    def _update_range(self, images: Tensor) -> None:
        if self.name == "val" and self._image_count is None and images.ndim > 1:  # only tuning noise needs it
            by_channel, self._shape = images.detach().reshape(*images.shape[:2], -1), images.shape[1:]
            self._channel_extrema += [by_channel.amin((0, 2))[None], by_channel.amax((0, 2))[None]]

    def _unpack_batch(self, batch: Any) -> Pair:
        if isinstance(batch, Mapping) and "pixel_values" in batch:  # the convention of transformers
            batch = [batch[key] for key in ("pixel_values", "labels", "label") if key in batch]
        images, *rest = batch if isinstance(batch, list | tuple) and batch else [batch]
        if not isinstance(images, Tensor | np.ndarray) or not images.ndim:
            raise UserError(
                f"A batch of {self.name} must be (images, labels) with the images as one tensor, not a "
                f"{type(images).__name__}. Unpack it: ((b['image'], b['label']) for b in loader)."
            )
        if self.labelled and not rest:
            raise UserError(f"{self.name} needs labels: each batch must be (images, labels), as in [(x, y)].")
        return torch.as_tensor(images), self._parse_labels(rest[0], len(images)) if self.labelled else None

    def _parse_labels(self, values: Any, count: int) -> Tensor:
        try:
            labels = torch.as_tensor(values)
        except (TypeError, ValueError, RuntimeError):
            raise UserError(f"The labels of {self.name} must be integer class indices.") from None
        if labels.numel() != count or (labels != labels.long()).any():
            raise UserError(
                f"{self.name} needs one integer label per image, but {count} images have labels of "
                f"{labels.dtype} with shape {tuple(labels.shape)}. For one-hot labels, take argmax(1)."
            )
        return labels.flatten().to(torch.int64, copy=True)


def _keep_last_batch(loader: Iterable[Any]) -> Iterable[Any]:
    """Return an equivalent of `loader` with `drop_last=False`, so that every image is read."""
    if not isinstance(loader, DataLoader) or not getattr(loader.batch_sampler, "drop_last", False):
        return loader
    options = {name: getattr(loader, name) for name in LOADER_OPTIONS}
    if loader.batch_size is None:
        options["batch_sampler"] = copy.copy(loader.batch_sampler)
        options["batch_sampler"].drop_last = False
    else:
        sampler = None if isinstance(loader.dataset, IterableDataset) else loader.sampler
        options |= {"batch_size": loader.batch_size, "sampler": sampler}
    # A subclass may transform its batches in `__iter__`, so the result keeps its type and attributes.
    complete_loader = copy.copy(loader)
    vars(complete_loader).update(vars(DataLoader(loader.dataset, **options)))
    return complete_loader
