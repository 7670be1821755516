"""A prior search that evaluates all weight samples at only a few values of τ.

The samples scale the same noise at every τ, so their logits change continuously with it. A pilot search with
one antithetic pair measures the spread of the logits as a function of τ. All samples are then evaluated at
the pilot's result, which makes that τ a knot. The logits at any other τ are interpolated between the knots,
linearly in the spread. The search is repeated on this surrogate, and its result added as a knot, until it
returns an existing knot. So the result is always evaluated exactly.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from uq_bench.methods.laplace.search import PriorSearch
from uq_bench.methods.prediction import from_samples

PILOT_SAMPLE_COUNT = 2
PILOT_REFINEMENT_COUNT = 1
KNOT_TOLERANCE = 1.34
"""A knot replaces every τ at most this factor below it, which is one step of the final grid."""
MIN_SPREAD = 1e-30

type SelectTau = Callable[[PriorSearch, Callable[[float], Tensor]], float]
"""Runs a search, given a function from τ to the log-probabilities (images × classes)."""


class LogitSurrogate:
    """Interpolates the logits of sampled networks over τ.

    Args:
        network_logits: The logits at θ, which is the limit τ → ∞, as images × logits.
        sample_logits: Maps τ and a range of sample indices to their logits, as samples × images × logits.
    """

    def __init__(
        self, network_logits: Tensor, sample_logits: Callable[[float, range], Tensor], sample_count: int
    ) -> None:
        self.network_logits, self.sample_logits = network_logits, sample_logits
        self.sample_count = sample_count
        self.knots: dict[float, Tensor] = {}
        self.pilot_logits: dict[float, Tensor] = {}
        self.log_spreads: dict[float, float] = {}

    def find_tau(self, search: PriorSearch, select_tau: SelectTau) -> tuple[float, Tensor]:
        """Return the τ that `select_tau` converges to, and the exact log-probabilities at that τ."""
        pilot_search = replace(search, refinement_count=PILOT_REFINEMENT_COUNT)
        tau = select_tau(pilot_search, self._predict_pilot)
        while tau not in self.knots:
            self.add_knot(tau)
            tau = self._round_to_knot(select_tau(search, self._predict_interpolated))
        return tau, from_samples(self.knots[tau]).log_probs

    def add_knot(self, tau: float) -> None:
        parts = [self._evaluate_pilot(tau)]
        if indices := range(PILOT_SAMPLE_COUNT, self.sample_count):
            parts.append(self.sample_logits(tau, indices))
        self.knots[tau] = torch.cat(parts)

    def interpolate_logits(self, tau: float) -> Tensor:
        """Return the logits of all samples. Below a knot that overflows, they are that knot's."""
        if tau in self.knots:
            return self.knots[tau]
        upper_taus = sorted(knot for knot in self.knots if knot > tau)
        if upper_taus and not self.knots[upper_taus[0]].isfinite().all():
            return self.knots[upper_taus[0]]
        lower_taus = [knot for knot, logits in self.knots.items() if knot < tau and logits.isfinite().all()]
        points = [
            (self._interpolate_spread(knot), self.knots[knot])
            for knot in sorted(lower_taus)[-1:] + upper_taus
        ]
        points.append((0.0, self.network_logits))
        if len(points) == 1:
            return self.network_logits[None]
        (start_spread, start), (end_spread, end) = points[:2]
        if start_spread == end_spread:
            return start
        return start.lerp(end, (self._interpolate_spread(tau) - start_spread) / (end_spread - start_spread))

    def _round_to_knot(self, tau: float) -> float:
        return min((knot for knot in self.knots if tau <= knot <= KNOT_TOLERANCE * tau), default=tau)

    def _predict_pilot(self, tau: float) -> Tensor:
        return from_samples(self._evaluate_pilot(tau)).log_probs

    def _predict_interpolated(self, tau: float) -> Tensor:
        return from_samples(self.interpolate_logits(self._round_to_knot(tau))).log_probs

    def _evaluate_pilot(self, tau: float) -> Tensor:
        """Return the pilot pair's logits, and record their spread: the mean absolute deviation from θ's."""
        if tau not in self.pilot_logits:
            self.pilot_logits[tau] = logits = self.sample_logits(tau, range(PILOT_SAMPLE_COUNT))
            if math.isfinite(spread := (logits.double() - self.network_logits).abs().mean().item()):
                self.log_spreads[tau] = math.log(max(spread, MIN_SPREAD))
        return self.pilot_logits[tau]

    def _interpolate_spread(self, tau: float) -> float:
        """Interpolate on a log-log scale. Beyond the measured range, extrapolate as the prior's 1/√τ."""
        taus = sorted(self.log_spreads)
        log_spread = np.interp(math.log(tau), np.log(taus), [self.log_spreads[key] for key in taus])
        return math.exp(log_spread) * math.sqrt(min(max(tau, taus[0]), taus[-1]) / tau)
