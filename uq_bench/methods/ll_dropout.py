"""Last-layer dropout: the mean probability over dropout masks on the features. One backbone pass."""

from collections.abc import Sequence

from uq_bench.core.errors import UserError
from uq_bench.core.options import PositiveInt
from uq_bench.methods.batch import Batch
from uq_bench.methods.prediction import Prediction, from_samples
from uq_bench.methods.predictor import Predictor
from uq_bench.networks.dropout import apply_shared_dropout
from uq_bench.networks.network import Network


class LastLayerDropout(Predictor):
    """p = mean of softmax head(m ⊙ φ), over `samples` dropout masks m that all images share."""

    head_only = needs_linear_head = True

    def __init__(self, networks: Sequence[Network], seed: int, *, samples: PositiveInt) -> None:
        super().__init__(networks, seed)
        if not self.network.dropout.p:
            raise UserError("ll_dropout needs method.feature_dropout above 0, or all samples are equal.")
        self.samples = samples

    def predict(self, batch: Batch) -> Prediction:
        rate, generator = self.network.dropout.p, self.generator()
        dropped = (apply_shared_dropout(batch.features, rate, generator) for _ in range(self.samples))
        return from_samples(map(self.network.head, dropped))
