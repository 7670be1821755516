"""The base class of calibrators."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

from uq_bench.methods.batch import Batch, Batches
from uq_bench.methods.fittable import Fittable
from uq_bench.methods.prediction import Prediction


class Calibrator(Fittable, ABC):
    """Maps any method's prediction to a calibrated one.

    Options are keyword-only arguments, with their defaults in `conf/calibrator/<name>.yaml`.
    """

    needs_val = True

    @abstractmethod
    def fit(self, val: Iterable[tuple[Prediction, Batch]], train: Batches | None) -> None:
        """Fit in one pass over `val`, the method's predictions. `train` is None unless `needs_train`."""

    @abstractmethod
    def forward(self, prediction: Prediction, batch: Batch) -> Prediction:
        """Return the calibrated prediction, with N × K log-probabilities."""
