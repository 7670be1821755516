"""The base class of calibrators that fit parameters for each class."""

import math
from abc import abstractmethod
from collections.abc import Iterable

import torch
from torch import Tensor

from uq_bench.methods.batch import Batch, Batches
from uq_bench.methods.prediction import Prediction, from_logits
from uq_bench.methods.temperature import concatenate_pairs
from uq_bench.postprocessing.calibrators.calibrator import Calibrator

MIN_LOG_PROB = math.log(torch.finfo(torch.float64).tiny)
"""Keeps the logarithm of a probability of 0 finite."""
MIN_IMAGES_PER_CLASS = 10


class ClasswiseCalibrator(Calibrator):
    """Maps finite float64 log-probabilities to logits. `class_sizes` counts the validation labels."""

    def fit(self, val: Iterable[tuple[Prediction, Batch]], train: Batches | None) -> None:
        log_probs, labels = concatenate_pairs(
            (prediction.log_probs, batch.labels) for prediction, batch in val
        )
        self.keep({"class_sizes": labels.bincount(minlength=log_probs.shape[1])})
        self.fit_log_probs(log_probs.double().clamp(min=MIN_LOG_PROB), labels)

    def forward(self, prediction: Prediction, batch: Batch) -> Prediction:
        logits = self.compute_logits(prediction.log_probs.double().clamp(min=MIN_LOG_PROB))
        return from_logits(logits.to(prediction.log_probs.dtype), **prediction.scores)

    @abstractmethod
    def fit_log_probs(self, log_probs: Tensor, labels: Tensor) -> None:
        """Fit on N × K `log_probs` and N `labels`."""

    @abstractmethod
    def compute_logits(self, log_probs: Tensor) -> Tensor:
        """Return the N × K calibrated logits of N × K `log_probs`."""

    def mix_uniform(self, probs: Tensor) -> Tensor:
        """Return (n p + 1 / K) / (n + 1) for N × K `probs`, where n is the number of validation images."""
        image_count = self.fitted["class_sizes"].sum().double()
        return (image_count * probs + 1 / probs.shape[1]) / (image_count + 1)

    def notes(self) -> list[str]:
        sizes = self.fitted["class_sizes"]
        if not (small_count := int((sizes < MIN_IMAGES_PER_CLASS).sum())):
            return []
        return [
            f"Calibrator: {small_count} of {len(sizes)} classes have fewer than {MIN_IMAGES_PER_CLASS} "
            "validation images, so their parameters may overfit. Compare with calibrator=temperature."
        ]
