"""Dataset splits: named, fingerprinted sequences of image batches."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms.v2 import functional as transforms

from uq_bench.core.digests import compute_digest
from uq_bench.core.seeds import SeedName, create_rng
from uq_bench.data.sources.preprocessing import ImagePreprocessor, Shape
from uq_bench.data.sources.source import LabelledImages
from uq_bench.data.sources.streaming import ImageFiles
from uq_bench.data.subsets import split_stratified


class Split(ABC):
    """A named sequence of images of one `shape` (channels, height, width)."""

    name: str
    shape: Shape
    labels: np.ndarray | None = None
    """None for OOD images."""
    severity: float | None = None
    """The shift strength, which distinguishes splits of the same name."""

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def fingerprint(self) -> str: ...

    @abstractmethod
    def iterate_batches(self, device: torch.device) -> Iterator[Tensor]:
        """Yield one float32 tensor (batch × channels × height × width) for each of `slices`."""

    @property
    def title(self) -> str:
        return self.name if self.severity is None else f"{self.name}@{self.severity:g}"

    @property
    def sample_columns(self) -> dict[str, np.ndarray]:
        """The `file` and the `group` of each image, where they are known."""
        return {}

    @property
    def code(self) -> list[str]:
        """The modules that generate the images, which enter the store's keys."""
        return [type(self).__module__]

    @property
    def slices(self) -> list[slice]:
        size = min(max(2**21 // math.prod(self.shape), 64), 1024)
        return [slice(start, min(start + size, len(self))) for start in range(0, len(self), size)]


def to_images(pixels: Tensor) -> Tensor:
    """Convert stored NHWC `pixels` to float32 NCHW images, channels-last. uint8 is scaled to [0, 1]."""
    return transforms.to_dtype(pixels.permute(0, 3, 1, 2), torch.float32, scale=True)


class StoredSplit(Split):
    """The `rows` of a dataset part, with `labels` in the task's numbering."""

    labels: np.ndarray

    def __init__(
        self,
        name: str,
        images: LabelledImages,
        rows: np.ndarray,
        labels: np.ndarray,
        severity: float | None = None,
    ) -> None:
        self.name, self.images, self.rows, self.labels, self.severity = name, images, rows, labels, severity
        height, width, channels = images.pixels.shape[1:]
        self.shape = (channels, height, width)

    @classmethod
    def from_images(cls, name: str, images: LabelledImages) -> "StoredSplit":
        return cls(name, images, np.arange(len(images.labels)), images.labels)

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def fingerprint(self) -> str:
        return compute_digest(self.images.fingerprint, self.rows, self.labels)

    @cached_property
    def sample_columns(self) -> dict[str, np.ndarray]:
        files, groups, columns = self.images.files, self.images.groups, {}
        if files is not None:
            columns["file"] = np.array([files[row] for row in self.rows], np.str_)
        if groups is not None:
            columns["group"] = groups[self.rows]
        return columns

    @property
    def is_streamed(self) -> bool:
        """Whether the images are decoded from their files for each batch."""
        return not isinstance(self.images.pixels, np.ndarray)

    def iterate_pixels(
        self, batches: Sequence[slice | np.ndarray], training_seed: int | None = None
    ) -> Iterator[Tensor]:
        """Yield the NHWC pixels for each batch of indices into this split."""
        pixels, rows = self.images.pixels, [self.rows[indices] for indices in batches]
        if isinstance(pixels, ImageFiles):
            return pixels.stream_batches(rows, training_seed)
        return (torch.from_numpy(pixels[batch_rows]) for batch_rows in rows)

    def iterate_batches(self, device: torch.device) -> Iterator[Tensor]:
        return (to_images(pixels.to(device)) for pixels in self.iterate_pixels(self.slices))

    def select_subset(self, indices: np.ndarray) -> "StoredSplit":
        return StoredSplit(self.name, self.images, self.rows[indices], self.labels[indices], self.severity)

    def sample_subset(self, count: int | None, purpose: str) -> "StoredSplit":
        """Return a stratified subset of at most `count` images, seeded by `purpose`. None selects all."""
        return (
            self
            if count is None
            else self.select_subset(split_stratified(np.arange(len(self)), self.labels, count, purpose)[0])
        )


@dataclass
class OodSplit(Split):
    """Another dataset's images, unlabelled, converted to the task's `shape`."""

    name: str
    shape: Shape
    original: StoredSplit

    def __len__(self) -> int:
        return len(self.original)

    @property
    def fingerprint(self) -> str:
        return compute_digest(self.original.fingerprint, self.shape)

    @property
    def sample_columns(self) -> dict[str, np.ndarray]:
        return self.original.sample_columns

    def iterate_batches(self, device: torch.device) -> Iterator[Tensor]:
        framing = ImagePreprocessor(self.shape)
        for pixels in self.original.iterate_pixels(self.slices):
            if self.original.shape != self.shape:
                # Preprocess as for files, so that a directory of these images gives the same pixels.
                images = (Image.fromarray(image) for image in pixels.squeeze(-1).numpy())
                pixels = torch.from_numpy(np.stack([framing(image) for image in images]))
            yield to_images(pixels.to(device))


@dataclass
class NoiseSplit(Split):
    """`count` images of uniform noise in [0, `scale`], seeded by `name`."""

    name: str
    shape: Shape
    count: int
    scale: float = 1.0

    def __len__(self) -> int:
        return self.count

    @property
    def fingerprint(self) -> str:
        return compute_digest("noise", self.name, self.shape, self.count, self.scale)

    def iterate_batches(self, device: torch.device) -> Iterator[Tensor]:
        rng = create_rng(SeedName.NOISE, self.name)
        for batch_slice in self.slices:
            noise = rng.random((batch_slice.stop - batch_slice.start, *self.shape), dtype=np.float32)
            yield self.scale * torch.from_numpy(noise).to(device)
