"""The fast decision-boundary detector (Liu and Qin, 2024).

score = −mean over c ≠ y of (f_y − f_c) / ‖w_y − w_c‖, divided by ‖φ − μ‖

y is the top class and μ the training mean. Each term is the distance from φ to one decision boundary.
"""

import torch
from torch import Tensor

from uq_bench.methods.batch import Batch, Batches
from uq_bench.postprocessing.scores.head import (
    compute_input_mean,
    compute_output_inputs,
    compute_output_weight,
)
from uq_bench.postprocessing.scores.logits import get_class_logits
from uq_bench.postprocessing.scores.score import OodScore


class DecisionBoundaryDistance(OodScore):
    needs_train = True

    def fit(self, train: Batches | None, val: Batches | None) -> None:
        assert train is not None
        weight = compute_output_weight(next(iter(train)))
        distances = torch.cdist(weight, weight, compute_mode="donot_use_mm_for_euclid_dist")
        # Classes with equal weights, such as c = y, have no boundary between them.
        inverse_distances = torch.where(distances > 0, 1 / distances, 0)
        self.keep({"mean": compute_input_mean(train), "inverse_distances": inverse_distances})

    def forward(self, batch: Batch) -> Tensor:
        logits = get_class_logits(batch)
        top_logits, top_classes = logits.max(1)
        distances = (top_logits[:, None] - logits) * self.fitted["inverse_distances"][top_classes]
        radius = (compute_output_inputs(batch) - self.fitted["mean"]).norm(dim=1).clamp(min=1e-12)
        return -distances.sum(1) / ((logits.shape[1] - 1) * radius)
