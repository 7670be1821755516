"""Batch loaders for Lightning. They index decoded arrays directly, with no per-image work."""

from collections.abc import Iterator

import torch
from lightning import Trainer
from torch import Tensor

from uq_bench.core.seeds import SeedName, create_rng
from uq_bench.data.augment import Augmentation
from uq_bench.data.splits import StoredSplit, to_images


class ShuffledBatches:
    """Training batches, sharded equally across ranks. (seed, epoch) determines order and augmentation."""

    def __init__(
        self,
        split: StoredSplit,
        batch_size: int,
        augmentation: Augmentation,
        seed: int,
        trainer: Trainer | None = None,
    ) -> None:
        self.split, self.augmentation, self.seed, self.trainer = split, augmentation, seed, trainer
        self.rank, self.rank_count = (trainer.global_rank, trainer.world_size) if trainer else (0, 1)
        self.batch_size = min(batch_size, len(split) - len(split) % self.rank_count)
        self.local_batch_size = self.batch_size // self.rank_count

    def __len__(self) -> int:
        # Drop the incomplete last batch, whose gradient would be noisy. Its images differ per epoch.
        return len(self.split) // self.batch_size

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        return self.iterate_epoch(self.trainer.current_epoch if self.trainer else 0)

    def iterate_epoch(self, epoch: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield augmented images and their labels, on the CPU."""
        for indices, crops, pixels in zip(*self.draw_epoch(epoch), strict=True):
            labels = torch.from_numpy(self.split.labels[indices.numpy()])
            yield to_images(self.augmentation.apply(pixels, crops)), labels

    def draw_epoch(self, epoch: int) -> tuple[Tensor, Tensor, Iterator[Tensor]]:
        """Return this rank's indices (steps × batch), crops (steps × batch × 3) and lazily read pixels."""
        rng, count = create_rng(self.seed, SeedName.BATCHES, epoch), len(self) * self.batch_size
        rank_slice = slice(self.rank, count, self.rank_count)
        indices = rng.permutation(len(self.split))[rank_slice].reshape(len(self), -1)
        crops = self.augmentation.sample_crops(count, rng)[rank_slice].reshape(*indices.shape, 3)
        training_seed = int(rng.integers(2**62))

        def read_pixels() -> Iterator[Tensor]:
            yield from self.split.iterate_pixels(list(indices), training_seed)

        return torch.tensor(indices), crops, read_pixels()


class OrderedBatches:
    """Batches that contain every image of `split` exactly once, in order."""

    def __init__(self, split: StoredSplit, device: torch.device) -> None:
        self.split, self.device = split, device

    def __len__(self) -> int:
        return len(self.split.slices)

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        for batch_slice, images in zip(
            self.split.slices, self.split.iterate_batches(self.device), strict=True
        ):
            yield images, torch.from_numpy(self.split.labels[batch_slice]).to(self.device)
