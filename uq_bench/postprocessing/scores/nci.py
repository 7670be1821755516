"""The neural-collapse-inspired detector (Liu and Qin, 2025).

score = −(w_y · (φ − μ) / ‖φ − μ‖ + α‖φ‖₁), for the top class y and the training mean μ.
"""

from torch import Tensor
from torch.nn import functional as F

from uq_bench.core.options import NonNegativeFloat
from uq_bench.methods.batch import Batch, Batches
from uq_bench.postprocessing.scores.head import (
    compute_input_mean,
    compute_output_inputs,
    compute_output_weight,
)
from uq_bench.postprocessing.scores.logits import get_class_logits
from uq_bench.postprocessing.scores.score import OodScore


class NeuralCollapse(OodScore):
    needs_train = True

    def __init__(self, *, alpha: NonNegativeFloat) -> None:
        super().__init__()
        self.alpha = alpha

    def fit(self, train: Batches | None, val: Batches | None) -> None:
        assert train is not None
        self.keep({"mean": compute_input_mean(train), "weight": compute_output_weight(next(iter(train)))})

    def forward(self, batch: Batch) -> Tensor:
        features, weights = (
            compute_output_inputs(batch),
            self.fitted["weight"][get_class_logits(batch).argmax(1)],
        )
        alignment = (weights * F.normalize(features - self.fitted["mean"])).sum(1)
        return -(alignment + self.alpha * features.abs().sum(1))
