"""A heteroscedastic classifier, HET (Collier et al., 2021): Gaussian logits with a low-rank covariance."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from uq_bench.core.options import PositiveFloat, PositiveInt
from uq_bench.networks.heads.head import StochasticHead, compute_log_mean, log_softmax
from uq_bench.networks.heads.linear import LinearHead


class HeteroscedasticHead(StochasticHead):
    """logits = Wφ/T + b + (V(φ)ε₁ + s(φ) ⊙ ε₂) / T, with standard normal ε₁ and ε₂.

    V (K × `rank`) is affine in φ, and s is the softplus of an affine map.

    Args:
        temperature: T.
        samples: The number of noise samples for each image in training.
    """

    def __init__(
        self,
        feature_count: int,
        class_count: int,
        *,
        rank: PositiveInt,
        temperature: PositiveFloat,
        samples: PositiveInt,
    ) -> None:
        super().__init__()
        self.rank, self.temperature, self.samples = rank, temperature, samples
        self.mean = LinearHead(feature_count, class_count)
        self.factors = nn.Linear(feature_count, rank * self.mean.out_features)
        self.scale = nn.Linear(feature_count, self.mean.out_features)
        self.noise_size = rank + self.mean.out_features

    @property
    def output_layer(self) -> nn.Linear:
        return self.mean

    def compute_output_inputs(self, features: Tensor) -> Tensor:
        return features / self.temperature

    def forward(self, features: Tensor) -> Tensor:
        return self.mean(self.compute_output_inputs(features))

    def sample_logits(self, features: Tensor, noise: Tensor) -> Iterator[Tensor]:
        distribution = self._compute_distribution(features)
        return (self._add_noise(*distribution, epsilon[None])[..., 0, :] for epsilon in noise)

    def compute_training_logits(self, features: Tensor) -> Tensor:
        """Return the log of the mean probability, over `samples` independent draws for each image."""
        shape = (*features.shape[:-1], self.samples, self.noise_size)
        noise = torch.randn(shape, dtype=features.dtype, device=features.device)
        logits = self._add_noise(*self._compute_distribution(features), noise)
        return compute_log_mean(log_softmax(logits), dim=-2)

    def _compute_distribution(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the mean (N × 1 × K), Vᵀ/T (N × rank × K) and s/T (N × 1 × K)."""
        factors = self.factors(features).unflatten(-1, (self.rank, -1)) / self.temperature
        scale = F.softplus(self.scale(features)) / self.temperature
        return self(features)[..., None, :], factors, scale[..., None, :]

    def _add_noise(self, mean: Tensor, factors: Tensor, scale: Tensor, noise: Tensor) -> Tensor:
        return mean + noise[..., : self.rank] @ factors + scale * noise[..., self.rank :]
