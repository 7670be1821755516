"""Cyclical stochastic-gradient Hamiltonian Monte Carlo (Chen et al., 2014; Zhang et al., 2020)."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, distributed
from torch.optim.optimizer import Optimizer, ParamsT

from uq_bench.core.options import Fraction, NonNegativeFloat, PositiveFloat, PositiveInt
from uq_bench.training.recipe import Recipe
from uq_bench.training.schemes.cyclical import CyclicalTraining


class SghmcOptimizer(Optimizer):
    """v ← (1 − a)·v − η·(∇L + wθ) + √(2ηaT/N)·ξ and θ ← θ + v, with ξ ~ N(0, I).

    For a mean loss L over N images, it samples exp(−N·(L + w‖θ‖²/2) / T).

    Args:
        friction: a.
        temperature: T.
        max_noisy_lr: ξ is omitted while η exceeds it.
    """

    def __init__(
        self,
        parameters: ParamsT,
        *,
        lr: float,
        weight_decay: float,
        friction: float,
        temperature: float,
        train_size: int,
        max_noisy_lr: float = math.inf,
    ) -> None:
        defaults = {
            "lr": lr,
            "weight_decay": weight_decay,
            "friction": friction,
            "max_noisy_lr": max_noisy_lr,
        }
        super().__init__(parameters, defaults | {"noise_variance": 2 * friction * temperature / train_size})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        for group in self.param_groups:
            if parameters := [parameter for parameter in group["params"] if parameter.grad is not None]:
                self._update_group(group, parameters)
        return loss

    @torch.no_grad()
    def _update_group(self, group: dict[str, Any], parameters: list[Any]) -> None:
        for parameter in (parameter for parameter in parameters if not self.state[parameter]):
            self.state[parameter]["velocity"] = torch.zeros_like(parameter)
        velocities = [self.state[parameter]["velocity"] for parameter in parameters]
        lr = torch.as_tensor(group["lr"], device=parameters[0].device)
        noise_std = (group["noise_variance"] * lr).sqrt() * (lr <= group["max_noisy_lr"])
        gradients = [parameter.grad for parameter in parameters]
        updates = torch._foreach_add(gradients, parameters, alpha=group["weight_decay"])
        torch._foreach_mul_(updates, lr)
        torch._foreach_mul_(velocities, 1 - group["friction"])
        torch._foreach_sub_(velocities, updates)
        torch._foreach_add_(velocities, _sample_noise(velocities, noise_std))
        torch._foreach_add_(parameters, velocities)


class SghmcTraining(CyclicalTraining):
    """Cosine cycles of `SghmcOptimizer`, which replaces the recipe's optimiser, `lr` and `momentum`.

    Args:
        exploration: The initial fraction of each cycle that has no noise and no samples.
        samples_per_cycle: The maximum number of samples in a cycle. Each is taken at the end of an epoch.
    """

    def __init__(
        self,
        *,
        cycles: PositiveInt,
        lr: PositiveFloat,
        friction: Annotated[float, Field(gt=0, le=1)],
        temperature: NonNegativeFloat,
        exploration: Fraction,
        samples_per_cycle: PositiveInt,
    ) -> None:
        super().__init__(cycles=cycles)
        self.lr, self.friction, self.temperature = lr, friction, temperature
        self.exploration, self.samples_per_cycle = exploration, samples_per_cycle

    def adapt_recipe(self, recipe: Recipe, train_size: int) -> Recipe:
        optimizer = partial(
            SghmcOptimizer,
            friction=self.friction,
            temperature=self.temperature,
            train_size=train_size,
            max_noisy_lr=self.lr * (1 + math.cos(math.pi * self.exploration)) / 2,
        )
        return replace(super().adapt_recipe(recipe, train_size), optimizer=optimizer, lr=self.lr)

    def count_cycle_snapshots(self, cycle_epoch_count: int) -> int:
        return min(self.samples_per_cycle, cycle_epoch_count - int(self.exploration * cycle_epoch_count))


def _sample_noise(templates: list[Tensor], std: Tensor) -> list[Tensor]:
    """Return Gaussian noise with the shapes and strides of `templates`, from a single draw."""
    sizes = [template.numel() for template in templates]
    noise = std * templates[0].new_empty(sum(sizes)).normal_()
    if distributed.is_available() and distributed.is_initialized():
        distributed.broadcast(noise, 0)  # each rank has its own random state, but the replicas must be equal
    pairs = zip(noise.split(sizes), templates, strict=True)
    return [part.as_strided(template.shape, template.stride()) for part, template in pairs]
