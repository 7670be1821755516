"""Kronecker-factored Laplace over all linear and convolutional layers (Ritter et al., 2018).

For a layer with inputs a and output gradients g at T positions of each of N images,

    H ≈ N · A ⊗ B,   A = 1/N Σ ggᵀ,   B = 1/(NT) Σ aaᵀ
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from uq_bench.core.options import Literal
from uq_bench.methods.laplace.activations import LayerActivations
from uq_bench.methods.laplace.all_layers import AllLayerLaplace
from uq_bench.methods.laplace.curvature import Kronecker, TruncatedKronecker, decompose_factors
from uq_bench.methods.laplace.layers import compute_gram
from uq_bench.networks.network import Network


class KroneckerLaplace(AllLayerLaplace):
    """KFAC posterior. `damping` adds τ to the Kronecker product (`exact`) or √τ to each factor."""

    with_batch_norm = False

    def __init__(
        self, networks: Sequence[Network], seed: int, *, damping: Literal["exact", "factored"], **options: Any
    ) -> None:
        super().__init__(networks, seed, **options)
        self.damping = damping

    def compute_statistics(self, activations: LayerActivations, is_first_pass: bool) -> dict[str, Tensor]:
        sums = {"outputs": compute_gram(activations.gradients)}
        return (
            sums | {"inputs": activations.compute_input_gram().div_(activations.gradients.shape[2])}
            if is_first_pass
            else sums
        )

    def finalize_statistics(self, sums: dict[str, Tensor], count: int) -> dict[str, Tensor]:
        return decompose_factors(sums["outputs"], sums["inputs"], count, self.head.weight.dtype)

    def create_curvature(self, tensors: dict[str, Tensor]) -> Kronecker:
        curvature_class = TruncatedKronecker if self.damping == "exact" else Kronecker
        return curvature_class(**tensors, damping=self.damping)
