"""Focal loss (Lin et al., 2017), and its adaptive form (Mukhoti et al., 2020)."""

import torch
from torch import Tensor

from uq_bench.core.options import NonNegativeFloat
from uq_bench.training.objectives.objective import (
    NetworkOutput,
    Objective,
    TrainingContext,
    compute_cross_entropy,
)

ADAPTIVE_GAMMA, ADAPTIVE_THRESHOLD = 5.0, 0.2


class Focal(Objective):
    """loss = mean of −Σ_c t_c (1 − p_c)^γ log p_c. With `adaptive`, γ is 5 where p_c < 0.2."""

    def __init__(self, *, gamma: NonNegativeFloat, adaptive: bool) -> None:
        self.gamma, self.adaptive = gamma, adaptive

    def compute_loss(self, output: NetworkOutput, targets: Tensor, context: TrainingContext) -> Tensor:
        log_probs = output.log_probs
        complements = (-log_probs.expm1()).clamp(min=1e-12)  # for γ < 1 the gradient at 0 is infinite
        weights = complements.pow(self.gamma)
        if self.adaptive:
            weights = torch.where(
                log_probs.exp() < ADAPTIVE_THRESHOLD, complements.pow(ADAPTIVE_GAMMA), weights
            )
        return compute_cross_entropy(log_probs, weights * targets)
