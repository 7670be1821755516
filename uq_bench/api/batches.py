"""Adapts a user's loader to `Batches`, and caches its features for the duration of one API call."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import starmap

import torch
from torch import Tensor

from uq_bench.api.loaders import Loader, Pair
from uq_bench.api.spool import TensorSpool
from uq_bench.core.cache import Cache
from uq_bench.core.errors import UserError
from uq_bench.core.seeds import SeedName
from uq_bench.data.splits import NoiseSplit
from uq_bench.methods.batch import Batch, Batches
from uq_bench.networks.network import Network

FEATURE_BATCH_SIZE = 1024
"""Computation on features is fastest with batches larger than those of a typical loader."""


class FeatureLoader:
    """Runs `networks` on `loader`, and caches the features for all methods of one API call.

    Args:
        class_count: Labels must be in [0, `class_count`).
        needs_images: Whether any component reads `batch.images`.
    """

    def __init__(
        self, loader: Loader, networks: Sequence[Network], class_count: int, needs_images: bool
    ) -> None:
        self.loader, self.networks, self.needs_images = loader, networks, needs_images
        self.device, self.class_count = networks[0].device, class_count
        self.image_count = 0

    def iterate_once(self) -> Iterator[Batch]:
        """Iterate over the loader once, without caching."""
        if self.needs_images:
            return self._to_image_batches(self._read_validated())
        return starmap(self._to_feature_batch, self._extract_features(self._read_validated()))

    def iterate_images(self) -> Iterator[Batch]:
        return self._to_image_batches(self._get_pairs())

    def iterate_features(self) -> Iterator[Batch]:
        return starmap(self._to_feature_batch, self._feature_spool)

    def prefetch(self, needs_features: bool) -> None:
        """Run the cached pass now, so that it also computes the image digests."""
        if needs_features:
            self.iterate_features()
        else:
            self._get_pairs()

    def _get_pairs(self) -> Iterable[Pair]:
        return self._image_spool if self.loader.is_iterator and self.needs_images else self._read_validated()

    @cached_property
    def _image_spool(self) -> TensorSpool:
        return TensorSpool(self._read_validated())

    @cached_property
    def _feature_spool(self) -> TensorSpool:
        return TensorSpool(self._extract_features(self._get_pairs()))

    def _read_validated(self) -> Iterator[Pair]:
        count = 0
        for images, labels in self.loader:
            if labels is not None and len(invalid := labels[(labels < 0) | (labels >= self.class_count)]):
                raise UserError(
                    f"{self.loader.name} has the label {invalid[0]}, but the model's classes run from 0 to "
                    f"{self.class_count - 1}."
                )
            count += len(images)
            yield images, None if labels is None else labels.to(self.device)
        self.image_count = count

    def _to_image_batches(self, pairs: Iterable[Pair]) -> Iterator[Batch]:
        return (Batch.from_images(self.networks, images, labels) for images, labels in pairs)

    def _extract_features(self, pairs: Iterable[Pair]) -> Iterator[list[Tensor | None]]:
        """Yield `[labels, *features]`, with one N × D feature tensor for each network."""
        pending, row_count = [], 0
        for batch in self._to_image_batches(pairs):
            features = [batch.load_features(index) for index in range(len(self.networks))]
            if not all(tensor.isfinite().all() for tensor in features):
                raise UserError(f"The model's features of {self.loader.name} contain NaN or infinity.")
            pending.append([batch.labels, *features])
            if (row_count := row_count + len(features[0])) >= FEATURE_BATCH_SIZE:
                yield from _rebatch(pending)
                pending, row_count = [], 0
        yield from _rebatch(pending)

    def _to_feature_batch(self, labels: Tensor | None, *features: Tensor) -> Batch:
        return Batch(self.networks, _raise_no_images, features.__getitem__, labels)


class LoaderBatches(Batches):
    """One method's view of a `FeatureLoader`. It has no `split`, as the order may differ between passes."""

    def __init__(self, features: FeatureLoader, head_only: bool, cache: Cache) -> None:
        self.feature_loader, self.head_only, self.cache = features, head_only, cache
        self.title, self.code = features.loader.name, []
        self.networks, self.device = features.networks, features.device

    @property
    def fingerprint(self) -> object:
        return self.title

    def __iter__(self) -> Iterator[Batch]:
        loader = self.feature_loader
        return loader.iterate_features() if self.head_only else loader.iterate_images()

    def __len__(self) -> int:
        if not self.feature_loader.image_count:
            for _ in self:
                pass
        return self.feature_loader.image_count

    def create_noise_batches(self, max_count: int) -> Batches:
        """Return up to `max_count` images of uniform noise over each channel's range in this loader."""
        count, (low, high) = min(len(self), max_count), self.feature_loader.loader.value_range
        noise = NoiseSplit(SeedName.TUNING_NOISE, tuple(low.shape), count)
        scaled = (
            (low + images * (high.float() - low)).to(low.dtype)
            for images in noise.iterate_batches(low.device)
        )
        loader = Loader(noise.name, scaled, labelled=False)
        features = FeatureLoader(loader, self.networks, 0, not self.head_only)
        return LoaderBatches(features, self.head_only, self.cache)

    def iterate_shuffled(self, batch_size: int, seed: int, epoch: int) -> Iterator[Batch]:
        """Ignore the arguments: the user's loader sets the batch size, the order and the augmentation."""
        return self.feature_loader.iterate_images()


@dataclass(frozen=True)
class LoaderSource:
    """The `BatchSource` of the Python API."""

    feature_loaders: Mapping[str, FeatureLoader]
    cache: Cache

    @property
    def has_val(self) -> bool:
        return "val" in self.feature_loaders

    def get_batches(self, role: str, networks: Sequence[Network], head_only: bool) -> Batches:
        return LoaderBatches(self.feature_loaders[role], head_only, self.cache)


def _rebatch(batches: Sequence[Sequence[Tensor | None]]) -> Iterator[list[Tensor | None]]:
    """Concatenate `batches`, and split the result into batches of about `FEATURE_BATCH_SIZE` rows."""
    if batches:
        columns = [None if parts[0] is None else torch.cat(parts) for parts in zip(*batches, strict=True)]
        count = len(columns[-1])  # type: ignore[arg-type]
        size = -(-count // max(count // FEATURE_BATCH_SIZE, 1))
        for start in range(0, count, size):
            yield [None if column is None else column[start : start + size] for column in columns]


def _raise_no_images() -> Tensor:
    raise UserError("This method reads batch.images, so head_only must be False.")
