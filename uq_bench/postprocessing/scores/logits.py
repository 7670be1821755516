"""OOD scores from the magnitude of the logits, which the softmax discards."""

import torch
from torch import Tensor

from uq_bench.methods.batch import Batch
from uq_bench.postprocessing.scores.score import OodScore


class MaxLogit(OodScore):
    """−max f (Hendrycks et al., 2022)."""

    needs_linear_head = False

    def forward(self, batch: Batch) -> Tensor:
        return -get_class_logits(batch).amax(-1)


class Energy(OodScore):
    """−log Σ exp f (Liu et al., 2020)."""

    needs_linear_head = False

    def forward(self, batch: Batch) -> Tensor:
        return -get_class_logits(batch).logsumexp(-1)


def get_class_logits(batch: Batch) -> Tensor:
    """Return N × K float64 logits."""
    return expand_single_logit(batch.logits.double())


def expand_single_logit(logits: Tensor) -> Tensor:
    """Replace a single logit f on the last axis with the symmetric pair (−f/2, f/2)."""
    return torch.cat([-logits, logits], dim=-1) / 2 if logits.shape[-1] == 1 else logits
