"""The distance to the k-th nearest training feature, after L2 normalisation (Sun et al., 2022)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from uq_bench.core.options import PositiveInt
from uq_bench.methods.batch import Batch, Batches
from uq_bench.postprocessing.scores.bank import find_top_similarities, sample_bank
from uq_bench.postprocessing.scores.score import OodScore


class NearestNeighbours(OodScore):
    """Uses k = `neighbours`, and stores at most `bank_size` training features."""

    needs_train = True

    def __init__(self, *, neighbours: PositiveInt, bank_size: PositiveInt) -> None:
        super().__init__()
        self.neighbours, self.bank_size = neighbours, bank_size

    def fit(self, train: Batches | None, val: Batches | None) -> None:
        assert train is not None
        self.keep({"bank": sample_bank(train, self.bank_size, lambda batch: F.normalize(batch.features))})

    def forward(self, batch: Batch) -> Tensor:
        features = F.normalize(batch.features)
        # The query's ‖φ‖² does not affect the order, so it is added last. It is 0 for all-zero features.
        similarities = find_top_similarities(
            self.fitted["bank"],
            self.neighbours,
            lambda rows: torch.addmm(-rows.square().sum(1), features, rows.T, alpha=2),
        )
        return (features.square().sum(1) - similarities[:, -1]).clamp(min=0).sqrt()
