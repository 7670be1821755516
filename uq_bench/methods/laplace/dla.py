"""Diagonal Laplace over all layers: H is the sum of squared per-image gradients of log p(y|x), for y ~ p."""

from torch import Tensor

from uq_bench.methods.laplace.activations import LayerActivations
from uq_bench.methods.laplace.all_layers import AllLayerLaplace
from uq_bench.methods.laplace.curvature import Diagonal


class DiagonalLaplace(AllLayerLaplace):
    with_batch_norm = True

    def compute_statistics(self, activations: LayerActivations, is_first_pass: bool) -> dict[str, Tensor]:
        # The square of an outer product is the outer product of the squares.
        if activations.gradients.shape[2] == 1:
            return {
                "values": activations.gradients[:, :, 0].square().mT
                @ activations.stack_inputs()[:, :, 0].square()
            }
        return {"values": activations.compute_jacobians().square_().sum(1)}

    def finalize_statistics(self, sums: dict[str, Tensor], count: int) -> dict[str, Tensor]:
        return {"values": sums["values"].to(self.head.weight.dtype)}

    def create_curvature(self, tensors: dict[str, Tensor]) -> Diagonal:
        return Diagonal(**tensors)
