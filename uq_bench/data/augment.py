"""Per-image random crops and horizontal flips, vectorized over a batch."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F


@dataclass(frozen=True)
class Augmentation:
    """A random crop after zero-padding each side by `padding` pixels, and an optional horizontal flip."""

    padding: int = 0
    flip: bool = False

    def sample_crops(self, count: int, rng: np.random.Generator) -> Tensor:
        """Return `count` × 3 integers: each crop's top offset, left offset and flip flag."""
        offset_count = 2 * self.padding + 1
        return torch.from_numpy(rng.integers([offset_count, offset_count, 1 + self.flip], size=(count, 3)))

    def apply(self, pixels: Tensor, crops: Tensor) -> Tensor:
        """Apply `crops` to `pixels` (batch × height × width × channels) with a single gather."""
        if not self.padding and not self.flip:
            return pixels
        count, height, width, _ = pixels.shape
        image_indices, row_offsets, column_offsets = (
            torch.arange(size, device=pixels.device) for size in (count, height, width)
        )
        top, left, flipped = crops.T[:, :, None]
        rows = top + row_offsets
        columns = left + torch.where(flipped.bool(), column_offsets.flip(0), column_offsets)
        padded = F.pad(pixels, (0, 0, *[self.padding] * 4))
        return padded[image_indices[:, None, None], rows[:, :, None], columns[:, None, :]]
