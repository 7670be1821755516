"""Adversarial noise that maximizes one network's confidence."""

from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from uq_bench.core.cache import Cache, ChunkedArray
from uq_bench.core.digests import compute_digest
from uq_bench.core.progress import create_progress_bar
from uq_bench.data.splits import NoiseSplit, Split
from uq_bench.networks.attack import maximize_confidence_pgd
from uq_bench.networks.inference import apply_in_chunks
from uq_bench.networks.network import Network


class AdversarialSplit(Split):
    """The images of `noise` after a PGD attack on `network`, computed once and stored in `cache`."""

    def __init__(self, noise: NoiseSplit, network: Network, cache: Cache) -> None:
        self.noise, self.network, self.cache = noise, network, cache
        self.name, self.shape = noise.name.replace("noise", "adversarial"), noise.shape

    def __len__(self) -> int:
        return len(self.noise)

    @property
    def fingerprint(self) -> str:
        return compute_digest("adversarial", self.noise.fingerprint, self.network.fingerprint)

    def iterate_batches(self, device: torch.device) -> Iterator[Tensor]:
        return (torch.tensor(self._images[rows], device=device) for rows in self.slices)

    @cached_property
    def _images(self) -> np.ndarray:
        attack = partial(
            maximize_confidence_pgd,
            self.network,
            steps=40,
            step_size=0.1,
            radius=0.3,
            clip=self.noise.scale == 1,
        )
        title = f"Attacking {self.noise.name}"
        batches = create_progress_bar(
            self.noise.iterate_batches(self.network.device), title, len(self.slices)
        )
        images = ChunkedArray(
            len(self), (apply_in_chunks(attack, batch).numpy(force=True) for batch in batches)
        )
        code = [__name__, *self.network.code]
        return self.cache("attack", self.name, self.fingerprint, code, lambda: {"images": images})["images"]
