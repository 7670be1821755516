"""The output layer of SNGP (Liu et al., 2020): a Gaussian process, approximated by random features."""

import math

import torch
from torch import Tensor, nn

from uq_bench.core.options import PositiveFloat, PositiveInt
from uq_bench.networks.heads.head import Head
from uq_bench.networks.heads.linear import LinearHead


class RandomFeatureHead(Head):
    """f = βΦ + b, with Φ = a · √(2/D) · cos(Ωφ + u), a fixed Gaussian Ω and a fixed uniform u.

    For d features, Φ(φ)·Φ(φ′) approximates the kernel a² · exp(−‖φ − φ′‖² / (2dℓ²)).

    Args:
        dimensions: The number D of random features.
        length_scale: ℓ, relative to the root mean square of the features' differences.
        amplitude: a, the norm of Φ.
    """

    frequencies: Tensor
    phases: Tensor

    def __init__(
        self,
        feature_count: int,
        class_count: int,
        *,
        dimensions: PositiveInt,
        length_scale: PositiveFloat,
        amplitude: PositiveFloat,
    ) -> None:
        super().__init__()
        frequencies = torch.randn(feature_count, dimensions) / (length_scale * math.sqrt(feature_count))
        self.register_buffer("frequencies", frequencies)
        self.register_buffer("phases", 2 * math.pi * torch.rand(dimensions))
        self.scale = amplitude * math.sqrt(2 / dimensions)
        self.classifier = LinearHead(dimensions, class_count)

    @property
    def output_layer(self) -> nn.Linear:
        return self.classifier

    def compute_output_inputs(self, features: Tensor) -> Tensor:
        return self.scale * (features @ self.frequencies + self.phases).cos()

    def forward(self, features: Tensor) -> Tensor:
        return self.classifier(self.compute_output_inputs(features))
