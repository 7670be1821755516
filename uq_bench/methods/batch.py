"""The inputs of a predictor. Features come from the store in a sweep, and otherwise from the network."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from uq_bench.core.cache import Arrays, Cache, ChunkedArray, compute_uncached
from uq_bench.core.progress import create_progress_bar
from uq_bench.core.seeds import SeedName, create_rng
from uq_bench.data.augment import Augmentation
from uq_bench.data.loaders import ShuffledBatches
from uq_bench.data.splits import NoiseSplit, Split, StoredSplit, to_images
from uq_bench.networks.inference import apply_in_chunks, use_evaluation_mode
from uq_bench.networks.network import Network


@dataclass
class Batch:
    """N lazily loaded images, with the `features` (N × D) and `logits` (N × K) of one member.

    Args:
        load_features: Maps a network index to that network's features.
        labels: N class indices, or None for unlabelled images.
    """

    networks: Sequence[Network]
    load_images: Callable[[], Tensor]
    load_features: Callable[[int], Tensor]
    labels: Tensor | None = None
    network_index: int = 0
    member_index: int = 0

    @classmethod
    def from_images(
        cls, networks: Sequence[Network], images: Tensor, labels: Tensor | None = None
    ) -> "Batch":
        """Wrap in-memory `images`. Each network computes their features at most once."""
        images = images.to(networks[0].device)
        load_features = functools.cache(
            lambda index: apply_in_chunks(networks[index].extract_features, images)
        )
        return cls(networks, lambda: images, load_features, labels)

    @cached_property
    def images(self) -> Tensor:
        return self.load_images()

    @cached_property
    def features(self) -> Tensor:
        return self._select_member(self.load_features(self.network_index))

    @cached_property
    def logits(self) -> Tensor:
        head = self.networks[self.network_index].head
        return self._select_member(head(self.load_features(self.network_index)))

    def members(self) -> Iterator["Batch"]:
        """Yield a view of the batch for each member of each network."""
        shared = replace(self, load_images=lambda: self.images)
        for network_index, network in enumerate(self.networks):
            for member_index in range(network.member_count):
                yield replace(shared, network_index=network_index, member_index=member_index)

    def _select_member(self, values: Tensor) -> Tensor:
        return values[:, self.member_index] if values.ndim == 3 else values


class Batches:
    """The batches of `split`. Each network computes its features once, when they are first read.

    Args:
        cache: Stores the features, and the results of `get_or_compute`.
        augmentation: Applied by `iterate_shuffled` only.
    """

    def __init__(
        self,
        split: Split,
        networks: Sequence[Network],
        cache: Cache = compute_uncached,
        augmentation: Augmentation | None = None,
    ) -> None:
        self.split, self.networks, self.cache, self.augmentation = split, networks, cache, augmentation
        self.device, self.title, self.code = networks[0].device, split.title, split.code
        self._features = functools.cache(self.load_features)

    @property
    def fingerprint(self) -> object:
        return self.split.fingerprint, repr(self.augmentation)

    def __len__(self) -> int:
        return len(self.split)

    def __iter__(self) -> Iterator[Batch]:
        """Yield the batches. Their `images` must be read in order, because the split may be streamed."""
        indexed_images, all_labels = enumerate(self.split.iterate_batches(self.device)), self.split.labels

        def load_images(batch_index: int) -> Tensor:
            return next(images for index, images in indexed_images if index == batch_index)

        for index, rows in enumerate(create_progress_bar(self.split.slices, self.split.title)):
            labels = None if all_labels is None else torch.tensor(all_labels[rows], device=self.device)
            features = functools.cache(partial(self._select_features, rows))
            yield Batch(self.networks, partial(load_images, index), features, labels)

    def iterate_shuffled(self, batch_size: int, seed: int, epoch: int) -> Iterator[Batch]:
        """Yield one epoch of shuffled batches, for a `fit` that trains.

        They are augmented, unless the backbone is frozen: then they have the stored features.
        """
        split = self.split
        assert isinstance(split, StoredSplit)
        batches = ShuffledBatches(split, batch_size, self.augmentation or Augmentation(), seed)
        if not self.networks[0].feature_source:
            for images, labels in batches.iterate_epoch(epoch):
                yield Batch.from_images(self.networks, images, labels.to(self.device))
            return

        def load_images(rows: np.ndarray) -> Tensor:
            return to_images(next(split.iterate_pixels([rows])).to(self.device))

        for rows in batches.draw_epoch(epoch)[0].numpy():
            features = functools.cache(partial(self._select_features, rows))
            labels = torch.tensor(split.labels[rows], device=self.device)
            yield Batch(self.networks, partial(load_images, rows), features, labels)

    def sample_subset(self, count: int | None) -> Iterable[Batch]:
        """Return a seeded subset of at most `count` images. A proper subset is held in memory."""
        if count is None or len(self) <= count:
            return self
        mask = torch.from_numpy(create_rng(SeedName.TUNING_SUBSET).permutation(len(self)) < count)
        subset = []
        for batch in self:
            rows, mask = mask[: len(batch.images)], mask[len(batch.images) :]
            if rows.any():
                labels = None if batch.labels is None else batch.labels[rows]
                subset.append(Batch.from_images(self.networks, batch.images[rows], labels))
        return subset

    def create_noise_batches(self, max_count: int) -> "Batches":
        """Return one uniform noise image for each image of the split, up to a maximum count."""
        split = NoiseSplit(SeedName.TUNING_NOISE, self.split.shape, min(len(self), max_count))
        return Batches(split, self.networks, self.cache)

    def get_or_compute(
        self, stage: str, settings: object, code: Sequence[str], compute: Callable[[], Arrays]
    ) -> dict[str, np.ndarray]:
        """Return the result of `compute`, cached by networks, split, `settings` and the modules in `code`."""
        identity = [[network.fingerprint for network in self.networks], self.fingerprint, settings]
        modules = [__name__, *code, *self.code, *self.networks[0].code]
        return self.cache(stage, self.title, identity, modules, compute)

    @use_evaluation_mode()
    def load_features(self, network_index: int) -> np.ndarray:
        """Return the cached features of the whole split: of the network's `feature_source`, if it has one."""
        network = self.networks[network_index]
        network = network.feature_source.network.to(self.device) if network.feature_source else network

        def compute() -> Arrays:
            batches = create_progress_bar(
                self.split.iterate_batches(self.device), self.split.title, len(self.split.slices)
            )
            features = (
                apply_in_chunks(network.extract_features, images).numpy(force=True) for images in batches
            )
            return {"features": ChunkedArray(len(self), features)}

        return Batches(self.split, [network], self.cache).get_or_compute("features", None, [], compute)[
            "features"
        ]

    def _select_features(self, rows: slice | np.ndarray, network_index: int) -> Tensor:
        features = torch.tensor(self._features(network_index)[rows], device=self.device)
        source = self.networks[network_index].feature_source
        return source.transform(features) if source else features
