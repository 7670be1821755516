"""The baseline: the softmax of the network's logits."""

from uq_bench.methods.batch import Batch
from uq_bench.methods.prediction import Prediction, from_logits
from uq_bench.methods.predictor import Predictor


class Vanilla(Predictor):
    head_only = closed_form = logits_only = True

    def predict(self, batch: Batch) -> Prediction:
        return from_logits(batch.logits)
