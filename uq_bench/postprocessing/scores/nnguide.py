"""Nearest-neighbour guidance (Park et al., 2023).

score = −E · mean of the k largest E_i · cos(φ, φ_i), for E = log Σ exp f and training images i.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from uq_bench.core.options import PositiveInt
from uq_bench.methods.batch import Batch, Batches
from uq_bench.postprocessing.scores.bank import find_top_similarities, sample_bank
from uq_bench.postprocessing.scores.logits import get_class_logits
from uq_bench.postprocessing.scores.score import OodScore


class NearestNeighbourGuidance(OodScore):
    """Uses k = `neighbours`, and stores at most `bank_size` training features."""

    needs_train = True

    def __init__(self, *, neighbours: PositiveInt, bank_size: PositiveInt) -> None:
        super().__init__()
        self.neighbours, self.bank_size = neighbours, bank_size

    def fit(self, train: Batches | None, val: Batches | None) -> None:
        assert train is not None
        rows = sample_bank(train, self.bank_size, lambda batch: torch.cat(_compute_factors(batch), dim=1))
        energies, directions = rows[:, :1], rows[:, 1:]
        self.keep({"bank": energies * directions, "negative_fraction": (energies < 0).float().mean()})

    def forward(self, batch: Batch) -> Tensor:
        energies, directions = _compute_factors(batch)
        guidance = find_top_similarities(
            self.fitted["bank"], self.neighbours, lambda rows: directions @ rows.T
        )
        return -energies[:, 0] * guidance.mean(1)

    def notes(self) -> list[str]:
        if fraction := float(self.fitted["negative_fraction"]):
            return [
                f"nnguide: log Σ exp f is negative for {fraction:.2%} of the bank, which reverses the order"
            ]
        return []


def _compute_factors(batch: Batch) -> tuple[Tensor, Tensor]:
    """Return E (N × 1) and φ / ‖φ‖ (N × d)."""
    return get_class_logits(batch).logsumexp(1, keepdim=True).to(batch.features), F.normalize(batch.features)
