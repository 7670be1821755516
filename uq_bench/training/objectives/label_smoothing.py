"""Label smoothing (Szegedy et al., 2016)."""

from torch import Tensor

from uq_bench.core.options import Fraction
from uq_bench.training.objectives.objective import NetworkOutput, Objective, TrainingContext


class LabelSmoothing(Objective):
    """loss = cross-entropy with the targets (1 − ε) t + ε / K, for ε = `smoothing`."""

    def __init__(self, *, smoothing: Fraction) -> None:
        self.smoothing = smoothing

    def compute_loss(self, output: NetworkOutput, targets: Tensor, context: TrainingContext) -> Tensor:
        smoothed = (1 - self.smoothing) * targets + self.smoothing / targets.shape[-1]
        return super().compute_loss(output, smoothed, context)
