"""The base class of Gaussian posteriors over the last layer."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from uq_bench.methods.batch import Batch
from uq_bench.methods.laplace.laplace import Laplace
from uq_bench.methods.laplace.search import PriorSearch
from uq_bench.networks.network import Network


class LastLayerPosterior(Laplace):
    """The logits are linear in the last layer's weights, so only the features are required."""

    search = PriorSearch(min_tau=1e-4, max_tau=1e4, step=1, step_divisor=2, refinement_count=6)
    head_only = True

    def __init__(self, networks: Sequence[Network], seed: int, **options: Any) -> None:
        super().__init__(networks, seed, **options)
        self.closed_form = self.link == "probit"

    def get_weights(self) -> list[Tensor]:
        return [weight for weight in (self.head.weight, self.head.bias) if weight is not None]

    def compute_inputs(self, batch: Batch) -> Tensor:
        """Return the layer's inputs φ as N × `input_count`, with a last column of ones if it has a bias."""
        inputs = self.network.compute_output_inputs(batch.features)
        return inputs if self.head.bias is None else F.pad(inputs, (0, 1), value=1.0)

    @property
    def input_count(self) -> int:
        return self.head.in_features + (self.head.bias is not None)

    def linearize(self, batch: Batch, taus: Tensor) -> tuple[Tensor, Tensor]:
        return batch.logits, self.get_curvatures()[0].compute_logit_variance(self.compute_inputs(batch), taus)

    def compute_perturbed_logits(self, batch: Batch, offsets: list[Tensor]) -> Tensor:
        weight, bias = offsets[0][0].tensor_split([self.head.in_features], dim=1)
        inputs = self.network.compute_output_inputs(batch.features)
        return torch.addmm(batch.logits + bias.sum(1), inputs, weight.T)
