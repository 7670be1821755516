"""The optimiser and its schedule."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.optim import SGD, Adam, Optimizer
from torch.optim.lr_scheduler import LRScheduler

from uq_bench.core.errors import UserError


@dataclass(frozen=True)
class Recipe:
    """The `recipe.*` settings. `milestones` and `warmup` are fractions of the training."""

    optimizer: Literal["sgd", "nesterov", "adam"] | Callable[..., Optimizer]
    lr: float
    momentum: float
    weight_decay: float
    batch_size: int
    epochs: int
    schedule: Literal["steps", "linear"] | Callable[..., LRScheduler]
    milestones: Sequence[float]
    warmup: float
    max_gradient_norm: float | None
    lr_curve: Callable[[Tensor], Tensor] | None = None
    """Maps progress in [0, 1) to a factor of `lr`. It replaces `schedule`; the warm-up scales it."""
    max_gradient_value: float | None = None
    accumulate_grad_batches: int = 1
    limit_train_batches: int | float = 1.0
    """A number of batches in each epoch or, as a float, a fraction of them."""
    max_steps: int | None = None

    def count_steps(self, epoch_step_count: int) -> int:
        """Return the number of optimiser steps in the training, which the schedule spans."""
        step_count = self.epochs * epoch_step_count
        return min(step_count, self.max_steps or step_count)

    def create_network_optimizer(self, network: nn.Module) -> Optimizer:
        """Build the optimiser, with the `lr_factors` and `weight_decay_factors` that the modules declare.

        Each is an optional attribute that maps the names of a module's own parameters to factors.
        """
        factors, groups = {}, defaultdict(list)
        for module in network.modules():
            tables = [getattr(module, name, {}) for name in ("lr_factors", "weight_decay_factors")]
            for name, parameter in module.named_parameters(recurse=False):
                factors[parameter] = tuple(table.get(name, 1) for table in tables)
        for parameter in (parameter for parameter in factors if parameter.requires_grad):
            groups[factors[parameter]].append(parameter)
        first_group, *other_groups = groups.values()
        optimizer = self.create_optimizer(first_group)
        for parameters in other_groups:
            optimizer.add_param_group({"params": parameters})
        for group, (lr_factor, decay_factor) in zip(optimizer.param_groups, groups, strict=True):
            group["lr"] *= lr_factor
            if "weight_decay" in group:
                group["weight_decay"] *= decay_factor
        return optimizer

    def create_optimizer(self, parameters: Iterable[nn.Parameter]) -> Optimizer:
        """Build the optimiser, with the recipe's values for the arguments that it takes and leaves open."""
        trained = [parameter for parameter in parameters if parameter.requires_grad]
        named: dict[str, Callable[..., Optimizer]] = {
            "sgd": SGD,
            "nesterov": partial(SGD, nesterov=self.momentum > 0),
            "adam": Adam,
        }
        return _call_with_defaults(
            named[self.optimizer] if isinstance(self.optimizer, str) else self.optimizer,
            trained,
            lr=self.lr,
            momentum=self.momentum,
            betas=(self.momentum, 0.999),
            weight_decay=self.weight_decay,
            fused=True,
            capturable=trained[0].is_cuda,
        )

    def compute_lr_factors(self, step_count: int) -> Tensor:
        """Return the factor of the learning rate at each of the training's `step_count` steps."""
        progress = torch.arange(step_count, dtype=torch.float64) / step_count
        warmup_factors = torch.where(progress < self.warmup, 0.1 + 0.9 * progress / self.warmup, 1)
        if self.lr_curve:
            return warmup_factors * self.lr_curve(progress)
        decay_progress = (progress - self.warmup) / (1 - self.warmup)
        if self.schedule == "linear":
            factors = 1 - decay_progress
        elif self.schedule == "steps":
            factors = 0.1 ** (progress[:, None] >= progress.new_tensor(self.milestones)).sum(1).double()
        else:
            warmup_count = int((progress < self.warmup).sum())
            factors = progress.clone()
            factors[warmup_count:] = self._tabulate_scheduler(self.schedule, step_count - warmup_count)
        return torch.where(progress < self.warmup, warmup_factors, factors)

    def _tabulate_scheduler(self, create_scheduler: Callable[..., LRScheduler], step_count: int) -> Tensor:
        """Run a torch scheduler on a placeholder optimiser, since the training step reads a table."""
        optimizer = SGD([nn.Parameter()], self.lr, self.momentum)
        scheduler = _call_with_defaults(
            create_scheduler,
            optimizer,
            max_lr=self.lr,
            cycle_momentum=False,
            **dict.fromkeys(("T_max", "total_steps", "total_iters"), step_count),
        )
        [group], factors = optimizer.param_groups, []
        if group["momentum"] != self.momentum or "metrics" in inspect.signature(scheduler.step).parameters:
            raise UserError("recipe.schedule must set only the learning rate, from only the step number.")
        for _ in range(step_count):
            factors.append(group["lr"] / self.lr)
            optimizer.step()
            scheduler.step()
        return torch.tensor(factors, dtype=torch.float64)


def _call_with_defaults[T](function: Callable[..., T], argument: object, **defaults: Any) -> T:
    open_names = inspect.signature(function).parameters.keys() - getattr(function, "keywords", {}).keys()
    return function(argument, **{name: value for name, value in defaults.items() if name in open_names})
