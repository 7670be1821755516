"""Temperature scaling after any method."""

from collections.abc import Iterable

from uq_bench.methods.batch import Batch, Batches
from uq_bench.methods.prediction import Prediction, from_logits
from uq_bench.methods.temperature import concatenate_pairs, describe_temperature, fit_temperature
from uq_bench.postprocessing.calibrators.calibrator import Calibrator


class TemperatureScaling(Calibrator):
    """p = softmax(log p / T), with the T that minimises validation NLL."""

    def fit(self, val: Iterable[tuple[Prediction, Batch]], train: Batches | None) -> None:
        pairs = [(prediction.log_probs, batch.labels) for prediction, batch in val]
        self.keep(fit_temperature(*concatenate_pairs(pairs)))

    def forward(self, prediction: Prediction, batch: Batch) -> Prediction:
        return from_logits(prediction.log_probs / self.fitted["temperature"], **prediction.scores)

    def notes(self) -> list[str]:
        return [f"Calibrator: {describe_temperature(self.fitted)}"]
