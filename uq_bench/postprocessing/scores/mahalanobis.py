"""Distances to Gaussians fitted to the training features: one for each class, with a shared covariance Σ.

mahalanobis            min_c (φ − μ_c)ᵀ Σ⁻¹ (φ − μ_c)                       (Lee et al., 2018)
relative_mahalanobis   the same, minus the distance to a pooled Gaussian       (Ren et al., 2021)
normalized_mahalanobis either one, of φ / ‖φ‖                                  (Müller and Hein, 2025)
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from uq_bench.methods.batch import Batch, Batches
from uq_bench.postprocessing.scores.score import OodScore

RIDGE = 1e-6
"""Relative to the mean variance. Without it, a feature that is constant in training makes Σ singular."""


class Mahalanobis(OodScore):
    needs_train = True
    is_relative = False

    def get_features(self, batch: Batch) -> Tensor:
        return batch.features.double()

    def fit(self, train: Batches | None, val: Batches | None) -> None:
        assert train is not None
        counts, sums, products = _compute_moments(train, self.get_features)
        self.keep(_fit_gaussians("class", counts, sums, products))
        if self.is_relative:
            self.keep(_fit_gaussians("pooled", counts.sum(0)[None], sums.sum(0)[None], products))

    def forward(self, batch: Batch) -> Tensor:
        features = self.get_features(batch)
        distance = self._compute_distance("class", features)
        return distance - self._compute_distance("pooled", features) if self.is_relative else distance

    def _compute_distance(self, name: str, features: Tensor) -> Tensor:
        whitened, means = features @ self.fitted[f"{name}_whitening"], self.fitted[f"{name}_means"]
        return whitened.square().sum(1) + (means.square().sum(1) - 2 * whitened @ means.T).amin(1)


class RelativeMahalanobis(Mahalanobis):
    is_relative = True


class NormalizedMahalanobis(Mahalanobis):
    """Scales φ to unit length, unless it is zero. With `relative`, subtracts the pooled distance."""

    def __init__(self, *, relative: bool) -> None:
        super().__init__()
        self.is_relative = relative

    def get_features(self, batch: Batch) -> Tensor:
        return F.normalize(batch.features.double())


def _compute_moments(
    train: Batches, get_features: Callable[[Batch], Tensor]
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the count and Σφ of each non-empty class, and Σφφᵀ over all images."""
    sums = products = torch.empty(0)
    for batch in train:
        assert batch.labels is not None
        features = F.pad(get_features(batch), (0, 1), value=1.0)  # ones, for the counts
        if not len(sums):
            class_count, width = max(batch.logits.shape[1], 2), features.shape[1]
            sums, products = features.new_zeros(class_count, width), features.new_zeros(width, width)
        sums.index_add_(0, batch.labels, features)
        products += features.T @ features
    sums = sums[sums[:, -1] > 0]
    return sums[:, -1:], sums[:, :-1], products[:-1, :-1]


def _fit_gaussians(name: str, counts: Tensor, sums: Tensor, products: Tensor) -> dict[str, Tensor]:
    means = sums / counts
    variances, eigenvectors = torch.linalg.eigh((products - means.T @ sums) / counts.sum())
    variances = variances.clamp(min=0)
    whitening = eigenvectors * (variances + RIDGE * variances.mean().clamp(min=1e-12)).rsqrt()
    return {f"{name}_whitening": whitening, f"{name}_means": means @ whitening}
