"""Distribution shifts of a labelled split, generated deterministically batch by batch."""

from abc import abstractmethod
from collections.abc import Iterator

import torch
from torch import Tensor
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as transforms

from uq_bench.core.digests import compute_digest
from uq_bench.data.splits import Split


class ShiftedSplit(Split):
    """`original` with transformed images and unchanged labels."""

    severity: float

    def __init__(self, name: str, original: Split, severity: float) -> None:
        self.name, self.original, self.severity = name, original, severity
        self.shape, self.labels = original.shape, original.labels

    @abstractmethod
    def shift_images(self, images: Tensor, batch_index: int) -> Tensor: ...

    def __len__(self) -> int:
        return len(self.original)

    @property
    def fingerprint(self) -> str:
        return compute_digest(self.original.fingerprint, self.name, float(self.severity))

    def iterate_batches(self, device: torch.device) -> Iterator[Tensor]:
        return (
            self.shift_images(images, index)
            for index, images in enumerate(self.original.iterate_batches(device))
        )


class RotatedSplit(ShiftedSplit):
    """`original` rotated anticlockwise by `degrees`, with zero-filled corners."""

    def __init__(self, original: Split, degrees: float) -> None:
        super().__init__("rotated", original, degrees)

    def shift_images(self, images: Tensor, batch_index: int) -> Tensor:
        return transforms.rotate(images, self.severity, InterpolationMode.BILINEAR)


class ScaledSplit(ShiftedSplit):
    """`original` multiplied by `delta`, without clipping."""

    def __init__(self, original: Split, delta: float) -> None:
        super().__init__("scaled", original, delta)

    def shift_images(self, images: Tensor, batch_index: int) -> Tensor:
        return self.severity * images
