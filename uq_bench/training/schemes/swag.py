"""The training phase of SWAG (Maddox et al., 2019), which collects the moments of the iterates."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from uq_bench.core.options import NonNegativeInt, PositiveFloat
from uq_bench.networks.network import Network
from uq_bench.networks.state_vectors import flatten_state
from uq_bench.training.recipe import Recipe
from uq_bench.training.schemes.scheme import TrainingScheme

MIN_ITERATE_COUNT = 2


class SwagTraining(TrainingScheme):
    """Continues a trained network at a constant learning rate, and takes one iterate after each epoch.

    The state holds the iterates' `mean` and `variance` (P), and their last `deviations` from the running
    mean (R × P).

    Args:
        epoch_factor: The number of further epochs, relative to `recipe.epochs`. At least 2 are trained.
        lr_factor: The learning rate, relative to `recipe.lr`.
        rank: The maximum of R. Below 2, the covariance is diagonal.
    """

    continues_training = True

    def __init__(
        self, *, epoch_factor: PositiveFloat, lr_factor: PositiveFloat, rank: NonNegativeInt
    ) -> None:
        self.epoch_factor, self.lr_factor, self.rank = epoch_factor, lr_factor, rank

    def adapt_recipe(self, recipe: Recipe, train_size: int) -> Recipe:
        epochs = max(math.ceil(self.epoch_factor * recipe.epochs), MIN_ITERATE_COUNT)
        return replace(recipe, epochs=epochs, warmup=0.0, lr_curve=self._compute_curve)

    def collect_state(self, network: Network, state: dict[str, Tensor], epoch: int, recipe: Recipe) -> None:
        weights = flatten_state(network)["weights"]
        # Welford's update, because E[θ²] − E[θ]² cancels in float32.
        difference, variance = weights - state.get("mean", weights), state.get("variance", 0.0)
        state["mean"] = state.get("mean", weights) + difference / epoch
        deviation = weights - state["mean"]
        state["variance"] = variance + (difference * deviation - variance) / epoch
        deviations = torch.cat([state.get("deviations", deviation[None][:0]), deviation[None]])
        state["deviations"] = deviations[max(len(deviations) - self.rank, 0) :]

    def _compute_curve(self, progress: Tensor) -> Tensor:
        return torch.full_like(progress, self.lr_factor)
