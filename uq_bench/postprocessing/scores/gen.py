"""Generalised entropy (Liu, Lochman and Zach, 2023): Σ (p(1 − p))^γ over the M largest probabilities."""

import torch
from torch import Tensor

from uq_bench.core.options import PositiveFloat, PositiveInt
from uq_bench.methods.batch import Batch
from uq_bench.postprocessing.scores.logits import get_class_logits
from uq_bench.postprocessing.scores.score import OodScore


class GeneralizedEntropy(OodScore):
    """Uses M = min(K, `top_classes`)."""

    needs_linear_head = False

    def __init__(self, *, gamma: PositiveFloat, top_classes: PositiveInt) -> None:
        super().__init__()
        self.gamma, self.top_classes = gamma, top_classes

    def forward(self, batch: Batch) -> Tensor:
        log_probs = get_class_logits(batch).log_softmax(1).sort(descending=True).values
        # 1 − p of the top class can round to 0, so it is the sum of the others. Those are at most 1/2.
        log_complements = torch.cat(
            [log_probs[:, 1:].logsumexp(1, keepdim=True), torch.log1p(-log_probs[:, 1:].exp())], dim=1
        )
        return (self.gamma * (log_probs + log_complements)[:, : self.top_classes]).exp().sum(1)
