"""The interface through which a method changes the recipe and collects tensors during training."""

from typing import ClassVar

from torch import Tensor

from uq_bench.networks.network import Network
from uq_bench.training.recipe import Recipe


class TrainingScheme:
    """Ordinary training, and the base class of the targets of `method.training`.

    Its methods run between steps, so a network is still captured and trained concurrently.
    """

    continues_training: ClassVar[bool] = False
    """Whether training starts from the stored network of the same settings without `method.training`."""

    def adapt_recipe(self, recipe: Recipe, train_size: int) -> Recipe:
        """Return the recipe to train with, given the configured one and the number of training images."""
        return recipe

    def collect_state(self, network: Network, state: dict[str, Tensor], epoch: int, recipe: Recipe) -> None:
        """Update the CPU tensors in `state` after `epoch` epochs (from 1) of the adapted `recipe`.

        `state` is checkpointed, and a method's `fit` reads it as `network.training_state`. Attributes of
        the scheme are not checkpointed.
        """
