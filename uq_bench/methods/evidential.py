"""Prediction with an evidential head: the mean of its Dirichlet distribution."""

from collections.abc import Sequence

from uq_bench.core.errors import UserError
from uq_bench.methods.batch import Batch
from uq_bench.methods.prediction import Prediction, from_logits
from uq_bench.methods.predictor import Predictor
from uq_bench.networks.heads.evidential import EvidentialHead
from uq_bench.networks.network import Network


class Evidential(Predictor):
    """p = α / S, with S = Σ α. The score `vacuity` is K / S, which is 1 without any evidence."""

    head_only = closed_form = True

    def __init__(self, networks: Sequence[Network], seed: int) -> None:
        super().__init__(networks, seed)
        if not isinstance(self.network.head, EvidentialHead):
            raise UserError("evidential needs an EvidentialHead as method.head.")

    def predict(self, batch: Batch) -> Prediction:
        return from_logits(batch.logits, vacuity=1 / batch.logits.double().exp().mean(-1))
