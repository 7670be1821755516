"""The negative log-density under one Gaussian for each class (Mukhoti et al., 2023).

score = −log Σ_c π_c N(φ; μ_c, Σ_c), where π_c is the frequency of class c in the training images.
"""

import math

import torch
from torch import Tensor

from uq_bench.core.errors import UserError
from uq_bench.core.options import PositiveFloat
from uq_bench.methods.batch import Batch, Batches
from uq_bench.postprocessing.scores.mahalanobis import RIDGE
from uq_bench.postprocessing.scores.score import OodScore

CLASS_CHUNK_SIZE = 8


class GaussianDensity(OodScore):
    """Stores K × d × d float64 values, and raises `UserError` if they exceed `max_gigabytes`."""

    needs_train = True

    def __init__(self, *, max_gigabytes: PositiveFloat = 4.0) -> None:
        super().__init__()
        self.max_gigabytes = max_gigabytes

    def check_sizes(self, feature_count: int, class_count: int) -> None:
        if (gigabytes := 8 * class_count * feature_count**2 / 1e9) > self.max_gigabytes:
            raise UserError(
                f"gaussian_density needs {gigabytes:.3g} GB for {class_count} covariances of {feature_count} "
                f"× {feature_count}, and about three times that to fit, but max_gigabytes is "
                f"{self.max_gigabytes:g}. Raise it, or use mahalanobis, which shares one covariance."
            )

    def fit(self, train: Batches | None, val: Batches | None) -> None:
        assert train is not None
        counts, means, matrices = self._compute_class_statistics(train)
        frequencies = counts / counts.sum()
        # All classes share the ridge, because a class with one image has no variance of its own.
        ridge = RIDGE * (frequencies @ matrices.diagonal(dim1=1, dim2=2).mean(1)).clamp(min=1e-12)
        log_weights = frequencies.log()
        for index, matrix in enumerate(matrices):  # replaces each covariance with its whitening matrix
            variances, eigenvectors = torch.linalg.eigh(matrix)
            variances = variances.clamp(min=0) + ridge
            matrix.copy_(eigenvectors * variances.rsqrt())
            log_weights[index] -= (2 * math.pi * variances).log().sum() / 2
        whitened_means = means[:, None] @ matrices
        self.keep({"whitening": matrices, "means": whitened_means})
        self.keep({"log_weights": log_weights, "counts": counts})

    def forward(self, batch: Batch) -> Tensor:
        features = batch.features.double()
        chunks = zip(
            *(self.fitted[key].split(CLASS_CHUNK_SIZE) for key in ("whitening", "means")), strict=True
        )
        distances = torch.cat([(features @ whitening - means).square().sum(2) for whitening, means in chunks])
        return -(self.fitted["log_weights"][:, None] - distances / 2).logsumexp(0)

    def notes(self) -> list[str]:
        feature_count = self.fitted["means"].shape[-1]
        if singular_count := int((self.fitted["counts"] <= feature_count).sum()):
            return [
                f"gaussian_density: {singular_count} classes have at most {feature_count} training images, "
                "the feature count, so their covariances are singular. Prefer mahalanobis."
            ]
        return []

    def _compute_class_statistics(self, train: Batches) -> tuple[Tensor, Tensor, Tensor]:
        """Return the count, the mean and the covariance of each non-empty class."""
        moments = torch.empty(0)
        for batch in train:
            assert batch.labels is not None
            features = torch.nn.functional.pad(batch.features.double(), (0, 1), value=1.0)  # for the sums
            if not len(moments):
                class_count, width = batch.networks[0].class_count, features.shape[1]
                self.check_sizes(width - 1, class_count)
                moments = features.new_zeros(class_count, width, width)
            for label in batch.labels.unique().tolist():
                rows = features[batch.labels == label]
                moments[label].addmm_(rows.T, rows)
        moments = moments[moments[:, -1, -1] > 0]
        counts = moments[:, -1, -1].clone()
        moments /= counts[:, None, None]
        means = moments[:, -1, :-1].clone()
        return counts, means, torch.baddbmm(moments[:, :-1, :-1], means[:, :, None], means[:, None], alpha=-1)
