"""Logit normalisation (Wei et al., 2022)."""

from dataclasses import replace

from torch import Tensor

from uq_bench.core.errors import UserError
from uq_bench.core.options import PositiveFloat
from uq_bench.training.objectives.objective import NetworkOutput, Objective, TrainingContext


class LogitNorm(Objective):
    """loss = cross-entropy of f / (τ (‖f‖₂ + 10⁻⁷)), for τ = `temperature`. Prediction uses f itself."""

    def __init__(self, *, temperature: PositiveFloat) -> None:
        self.temperature = temperature

    def setup(self, context: TrainingContext) -> None:
        if context.network.class_count == 2:
            raise UserError(
                "objective=logit_norm needs at least 3 classes: 2 classes share one logit, and normalising "
                "it leaves only its sign, which has no gradient. Use another objective."
            )

    def compute_loss(self, output: NetworkOutput, targets: Tensor, context: TrainingContext) -> Tensor:
        divisor = self.temperature * (output.logits.norm(dim=-1, keepdim=True) + 1e-7)
        return super().compute_loss(replace(output, logits=output.logits / divisor), targets, context)
