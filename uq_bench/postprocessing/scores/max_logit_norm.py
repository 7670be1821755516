"""The top logit after p-norm normalisation (Cattelan and Silva, 2024): −max z / ‖z‖_p, for z = f − mean f.

p minimises the validation AURC, and p = 0 means no normalisation. If no p beats the softmax confidence,
the score is the top class's negative log-odds, which ranks images as that confidence does.
"""

import torch
from torch import Tensor

from uq_bench.methods.batch import Batch, Batches
from uq_bench.postprocessing.scores.logits import get_class_logits
from uq_bench.postprocessing.scores.score import OodScore

SOFTMAX_ORDER, MAX_ORDER = -1, 9


class MaxLogitNorm(OodScore):
    needs_val, needs_linear_head = True, False

    def fit(self, train: Batches | None, val: Batches | None) -> None:
        assert val is not None
        # With two classes, p = 0 ranks images as the softmax does, and every other p gives a constant.
        last_order = MAX_ORDER if val.networks[0].class_count > 2 else SOFTMAX_ORDER
        orders = torch.arange(SOFTMAX_ORDER, last_order + 1, device=val.device)
        scores, errors = [], []
        for batch in val:
            logits = get_class_logits(batch)
            scores.append(torch.stack([_compute_score(logits, order) for order in orders]))
            assert batch.labels is not None
            errors.append(logits.argmax(1) != batch.labels)
        error_counts = torch.cat(errors)[torch.cat(scores, dim=1).argsort(stable=True)].cumsum(1).double()
        aurcs = (error_counts / torch.arange(1, error_counts.shape[1] + 1, device=val.device)).mean(1)
        self.keep({"order": orders[aurcs.argmin()]})  # a tie selects the softmax

    def forward(self, batch: Batch) -> Tensor:
        return _compute_score(get_class_logits(batch), self.fitted["order"])

    def notes(self) -> list[str]:
        if (order := int(self.fitted["order"])) == SOFTMAX_ORDER:
            return ["max_logit_norm: no p beats the softmax confidence on the validation images"]
        return [f"max_logit_norm: p = {order}"]


def _compute_score(logits: Tensor, order: Tensor) -> Tensor:
    """`order` is a scalar tensor, because `torch.export` cannot branch on fitted state."""
    centred, exponent = logits - logits.mean(1, keepdim=True), order.clamp(min=1).to(logits)
    top_logits, top_classes = centred.max(1)
    norms = centred.abs().pow(exponent).sum(1).pow(1 / exponent).clamp(min=1e-12)
    log_odds = top_logits - centred.scatter(1, top_classes[:, None], -torch.inf).logsumexp(1)
    return -torch.where(order == SOFTMAX_ORDER, log_odds, top_logits / torch.where(order > 0, norms, 1))
