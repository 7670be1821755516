"""Activation shaping: the energy −log Σ exp f(φ′) of modified features φ′.

s₁ is the sum of the d features, and s₂ that of the k = d − round(d · quantile) largest.

react   φ′ = min(φ, t), for a quantile t of the training activations           (Sun et al., 2021)
scale   φ′ = φ · exp(s₁ / s₂)                                                  (Xu et al., 2024)
ash     φ′ is 0 outside the k largest, which `variant` scales, sets or keeps   (Djurisic et al., 2023)
"""

from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor

from uq_bench.core.options import Fraction, Literal
from uq_bench.methods.batch import Batch, Batches
from uq_bench.postprocessing.scores.bank import sample_bank
from uq_bench.postprocessing.scores.head import compute_logits
from uq_bench.postprocessing.scores.score import OodScore

MAX_ACTIVATION_COUNT = 2**25
"""The number of training activations from which `react` computes its threshold."""
MAX_EXPONENT = 40
"""Keeps exp(s₁ / s₂) within float32. The ratio is at most d / k if s₂ > 0, and otherwise unbounded."""


class ActivationShaping(OodScore):
    def __init__(self, *, quantile: Fraction) -> None:
        super().__init__()
        self.quantile = quantile

    @abstractmethod
    def shape_features(self, features: Tensor) -> Tensor:
        """Return φ′ for N × d `features`."""

    def forward(self, batch: Batch) -> Tensor:
        return -compute_logits(batch, self.shape_features(batch.features)).logsumexp(1)


class React(ActivationShaping):
    needs_train = True

    def fit(self, train: Batches | None, val: Batches | None) -> None:
        assert train is not None
        image_count = max(MAX_ACTIVATION_COUNT // next(iter(train)).features.shape[1], 1)
        activations = sample_bank(train, image_count, lambda batch: batch.features).numpy(force=True)
        self.keep({"threshold": float(np.quantile(activations, self.quantile))})  # torch limits the size

    def shape_features(self, features: Tensor) -> Tensor:
        return features.minimum(self.fitted["threshold"])


class Scale(ActivationShaping):
    def shape_features(self, features: Tensor) -> Tensor:
        return features * _compute_scale(features, _find_largest(features, self.quantile)[0])


class Ash(ActivationShaping):
    """`variant` s multiplies the k largest by exp(s₁ / s₂), b sets them to s₁ / k, and p keeps them."""

    def __init__(self, *, quantile: Fraction, variant: Literal["s", "b", "p"]) -> None:
        super().__init__(quantile=quantile)
        self.variant = variant

    def shape_features(self, features: Tensor) -> Tensor:
        values, indices = _find_largest(features, self.quantile)
        if self.variant == "s":
            values = values * _compute_scale(features, values)
        elif self.variant == "b":
            values = features.sum(1, keepdim=True).expand_as(values) / values.shape[1]
        return torch.zeros_like(features).scatter(1, indices, values)


def _find_largest(features: Tensor, quantile: float) -> tuple[Tensor, Tensor]:
    """Return the values and indices of each row's k largest features, for k ≥ 1."""
    feature_count = features.shape[1]
    return features.topk(max(feature_count - round(feature_count * quantile), 1))


def _compute_scale(features: Tensor, largest: Tensor) -> Tensor:
    ratio = features.sum(1, keepdim=True) / largest.sum(1, keepdim=True)
    return ratio.nan_to_num().clamp(max=MAX_EXPONENT).exp()  # all-zero features give 0 / 0
