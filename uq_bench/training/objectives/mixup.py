"""Mixup (Zhang et al., 2018) and RegMixup (Pinto et al., 2022)."""

import numpy as np
import torch
from scipy.special import betaincinv
from torch import Tensor

from uq_bench.core.options import PositiveFloat
from uq_bench.training.objectives.objective import Objective, TrainingContext

QUANTILE_COUNT = 4096


class Mixup(Objective):
    """Trains on λx + (1 − λ)x_π with the targets λt + (1 − λ)t_π.

    Each batch draws one permutation π, and one λ from Beta(`alpha`, `alpha`).
    """

    def __init__(self, *, alpha: PositiveFloat) -> None:
        self.alpha = alpha

    def setup(self, context: TrainingContext) -> None:
        """Tabulate the quantiles of λ, because `torch.distributions.Beta` takes no generator."""
        quantiles = betaincinv(self.alpha, self.alpha, (np.arange(QUANTILE_COUNT) + 0.5) / QUANTILE_COUNT)
        self.quantiles = torch.tensor(quantiles, dtype=torch.float32, device=context.network.device)

    def transform_batch(
        self, images: Tensor, targets: Tensor, generator: torch.Generator | None
    ) -> tuple[Tensor, Tensor]:
        weight = self.quantiles[
            torch.randint(QUANTILE_COUNT, (1,), generator=generator, device=images.device)
        ]
        permutation = torch.rand(len(images), generator=generator, device=images.device).argsort()
        return images.lerp(images[permutation], 1 - weight), targets.lerp(targets[permutation], 1 - weight)


class RegMixup(Mixup):
    """Trains on each batch concatenated with its mixup, so the loss is the mean of their two losses."""

    def transform_batch(
        self, images: Tensor, targets: Tensor, generator: torch.Generator | None
    ) -> tuple[Tensor, Tensor]:
        mixed_images, mixed_targets = super().transform_batch(images, targets, generator)
        return torch.cat([images, mixed_images]), torch.cat([targets, mixed_targets])
