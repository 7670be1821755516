"""Cosine cycles with a snapshot at the end of each (Huang et al., 2017)."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from uq_bench.core.options import PositiveInt
from uq_bench.networks.network import Network
from uq_bench.networks.state_vectors import flatten_state
from uq_bench.training.recipe import Recipe
from uq_bench.training.schemes.scheme import TrainingScheme


class CyclicalTraining(TrainingScheme):
    """η = lr · (1 + cos πt) / 2, where t goes from 0 to 1 in each of `cycles` cycles.

    `recipe.epochs` is rounded up to a multiple of `cycles`, and `recipe.warmup` is a fraction of the first
    cycle. The state holds the `weights` and `statistics` of `flatten_state`, with one row for each snapshot.
    """

    def __init__(self, *, cycles: PositiveInt) -> None:
        self.cycles = cycles

    def adapt_recipe(self, recipe: Recipe, train_size: int) -> Recipe:
        epochs = math.ceil(recipe.epochs / self.cycles) * self.cycles
        return replace(
            recipe, epochs=epochs, warmup=recipe.warmup / self.cycles, lr_curve=self._compute_curve
        )

    def count_cycle_snapshots(self, cycle_epoch_count: int) -> int:
        """Return the number of final epochs in each cycle that end with a snapshot."""
        return 1

    def collect_state(self, network: Network, state: dict[str, Tensor], epoch: int, recipe: Recipe) -> None:
        cycle_epoch_count = recipe.epochs // self.cycles
        if -epoch % cycle_epoch_count < self.count_cycle_snapshots(cycle_epoch_count):
            for name, vector in flatten_state(network).items():
                state[name] = torch.cat([state[name], vector[None]]) if name in state else vector[None]

    def _compute_curve(self, progress: Tensor) -> Tensor:
        # The offset keeps rounding from assigning a cycle's first step to the cycle before.
        return (1 + torch.cos(math.pi * (progress * self.cycles + 1e-12).frac())) / 2
