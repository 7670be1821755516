"""Deep ensembles (Lakshminarayanan et al., 2017): the mean probability of independently trained networks."""

from uq_bench.methods.batch import Batch
from uq_bench.methods.prediction import Prediction, from_samples
from uq_bench.methods.predictor import Predictor


class Ensemble(Predictor):
    """p = 1/M Σ softmax(f_m), over the M members of all networks."""

    takes_members = True
    head_only = closed_form = logits_only = True

    def predict(self, batch: Batch) -> Prediction:
        return from_samples(member.logits for member in batch.members())
