"""A temperature that grows with the distance of the features from those of the training images."""

from collections.abc import Iterable

import torch

from uq_bench.core.options import PositiveFloat
from uq_bench.methods.batch import Batch, Batches
from uq_bench.methods.prediction import Prediction, from_logits
from uq_bench.postprocessing.calibrators.temperature import TemperatureScaling

MIN_RADIUS = 1e-12
"""Avoids a division by 0 when the training features are constant."""


class DistanceAwareTemperature(TemperatureScaling):
    """p = softmax(log p / (T √(1 + `growth` · e³))), with e = max(0, ‖φ − μ‖ / R − 1).

    φ are the features of the first member, μ is their training mean, and R is the largest ‖φ − μ‖ in
    training. T is that of `TemperatureScaling`. The logits of a ReLU network grow as e and the divisor as
    e^1.5, so p tends to the uniform distribution.
    """

    needs_train = True

    def __init__(self, *, growth: PositiveFloat) -> None:
        super().__init__()
        self.growth = growth

    def fit(self, val: Iterable[tuple[Prediction, Batch]], train: Batches | None) -> None:
        assert train is not None
        super().fit(val, train)
        self.keep({"mean": sum(batch.features.double().sum(0) for batch in train) / len(train)})
        radius = torch.stack([self._compute_distances(batch).max() for batch in train]).max()
        self.keep({"radius": radius.clamp(min=MIN_RADIUS)})

    def forward(self, prediction: Prediction, batch: Batch) -> Prediction:
        excess = (self._compute_distances(batch) / self.fitted["radius"] - 1).clamp(min=0)
        temperatures = self.fitted["temperature"] * (1 + self.growth * excess**3).sqrt()
        logits = prediction.log_probs / temperatures[:, None]
        return from_logits(logits.to(prediction.log_probs.dtype), **prediction.scores)

    def _compute_distances(self, batch: Batch) -> torch.Tensor:
        return (batch.features.double() - self.fitted["mean"]).square().sum(1).sqrt()
