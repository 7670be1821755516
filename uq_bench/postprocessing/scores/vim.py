"""Virtual-logit matching (Wang et al., 2022): α‖r‖ − log Σ exp f.

r is the part of φ − o outside the principal subspace of the training features, about the origin o = −W⁺b
at which the logits vanish. α scales the mean of ‖r‖ in training to that of the top logit.
"""

import torch
from torch import Tensor

from uq_bench.core.errors import UserError
from uq_bench.core.options import PositiveInt
from uq_bench.methods.batch import Batch, Batches
from uq_bench.postprocessing.scores.head import probe_head
from uq_bench.postprocessing.scores.logits import get_class_logits
from uq_bench.postprocessing.scores.score import OodScore

RANK_TOLERANCE = 1e-10
"""Relative to the largest eigenvalue: about the squared resolution of float32 features."""


class VirtualLogit(OodScore):
    """Uses a principal subspace of size `dimensions`. None means half the rank of the training features."""

    needs_train = True

    def __init__(self, *, dimensions: PositiveInt | None) -> None:
        super().__init__()
        self.dimensions = dimensions

    def fit(self, train: Batches | None, val: Batches | None) -> None:
        assert train is not None
        weight, bias = probe_head(next(iter(train)))
        origin = -torch.linalg.pinv(weight, rtol=RANK_TOLERANCE**0.5) @ bias
        centred = (batch.features.double() - origin for batch in train)
        eigenvalues, eigenvectors = torch.linalg.eigh(sum(features.T @ features for features in centred))
        rank = int((eigenvalues > RANK_TOLERANCE * eigenvalues[-1]).sum())
        dimensions = self.dimensions or rank // 2
        if dimensions >= rank:
            raise UserError(
                f"The training features span {rank} dimensions, so scores.dimensions={dimensions} leaves "
                f"vim no residual. Set it below {rank}."
            )
        residual_basis = eigenvectors[:, : len(eigenvectors) - dimensions]
        residuals = sum(_compute_residual_norm(batch, origin, residual_basis).sum() for batch in train)
        top_logits = sum(get_class_logits(batch).amax(-1).sum() for batch in train)
        # All logits may be negative, but the score must still increase with the residual.
        scale = torch.as_tensor(top_logits / residuals).abs()
        self.keep({"origin": origin, "outside": residual_basis, "scale": scale})

    def forward(self, batch: Batch) -> Tensor:
        residual = _compute_residual_norm(batch, self.fitted["origin"], self.fitted["outside"])
        return self.fitted["scale"] * residual - get_class_logits(batch).logsumexp(-1)


def _compute_residual_norm(batch: Batch, origin: Tensor, residual_basis: Tensor) -> Tensor:
    return ((batch.features.double() - origin) @ residual_basis).norm(dim=1)
