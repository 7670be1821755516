"""Coarse-to-fine search for the prior precision τ, on a logarithmic grid."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from uq_bench.core.errors import UserError


@dataclass(frozen=True)
class PriorSearch:
    """Searches τ in [`min_tau`, `max_tau`].

    Args:
        step: The initial grid spacing, in decades.
        step_divisor: Divides the spacing in each of `refinement_count` rounds.
        max_image_count: Limits the validation images, for losses that need backbone passes for each τ.
        may_overflow: Whether a non-finite loss excludes its τ instead of raising `UserError`. Deep networks
            sampled at a small τ can overflow.
    """

    min_tau: float
    max_tau: float
    step: float
    step_divisor: int
    refinement_count: int
    max_image_count: int | None = None
    may_overflow: bool = False

    def minimize_loss(self, compute_losses: Callable[[list[float]], list[float]]) -> float:
        """Return the best τ. `compute_losses` gets a round's values together, so they can share a pass."""
        low, high, step = math.log10(self.min_tau), math.log10(self.max_tau), self.step
        exponents = np.linspace(low, high, round((high - low) / step) + 1).tolist()
        offsets = [offset for offset in range(1 - self.step_divisor, self.step_divisor) if offset]
        losses: dict[float, float] = {}
        for _ in range(self.refinement_count + 1):
            losses |= zip(exponents, compute_losses([10**exponent for exponent in exponents]), strict=True)
            nonfinite = [exponent for exponent, value in losses.items() if not math.isfinite(value)]
            if high in nonfinite or (nonfinite and not self.may_overflow):
                raise UserError(
                    f"The prior search got NaN at a precision of {10 ** max(nonfinite):g}: the network's "
                    "outputs overflow or are NaN. Check its weights and its inputs."
                )
            best = min((exponent for exponent in losses if exponent not in nonfinite), key=losses.__getitem__)
            step /= self.step_divisor
            neighbors = [best + offset * step for offset in offsets]
            exponents = [exponent for exponent in neighbors if low <= exponent <= high]
        return 10**best

    def find_min_tau(self, is_acceptable: Callable[[float], bool]) -> float:
        """Return the smallest τ that `is_acceptable`, by bisection to the final grid spacing."""
        low, high = math.log10(self.min_tau), math.log10(self.max_tau)
        while high - low > self.step / self.step_divisor**self.refinement_count:
            middle = (low + high) / 2
            low, high = (low, middle) if is_acceptable(10**middle) else (middle, high)
        return 10**high

    def find_active_bound(self, tau: float) -> str | None:
        bounds = {"lower": self.min_tau, "upper": self.max_tau}
        return next((name for name, bound in bounds.items() if math.isclose(tau, bound, rel_tol=1e-5)), None)
