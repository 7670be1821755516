"""Bounds the spectral norm of each layer, so that the features preserve distances (Liu et al., 2020)."""

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F

from uq_bench.core.errors import UserError
from uq_bench.core.options import PositiveFloat

type Layer = nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d
LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
GRID_SIZE = 8
"""A convolution's norm is that of its operator with this many output positions along each axis."""


class SpectralBound(nn.Module):
    """Runs each linear and convolutional layer with the weights W · min(1, `bound` / σ).

    σ estimates the layer's largest singular value, with one power iteration for each training pass. W itself
    is not rescaled: before a normalisation layer, that would only raise its effective learning rate.
    Normalisation layers are not bounded.
    """

    def __init__(self, backbone: nn.Module, *, bound: PositiveFloat) -> None:
        super().__init__()
        self.model, self.bound = backbone, bound
        self.layers = {name: layer for name, layer in backbone.named_modules() if isinstance(layer, LAYERS)}
        if not self.layers:
            raise UserError("The spectral bound in method.transforms needs nn.Linear or convolution layers.")
        for layer in self.layers.values():
            shape = (1, len(layer.weight), *[GRID_SIZE] * (layer.weight.ndim - 2))
            layer.register_buffer("singular_vector", torch.randn(shape))
            layer.register_buffer("spectral_scale", torch.ones(()))

    def forward(self, images: Tensor) -> Tensor:
        if self.training and torch.is_grad_enabled():
            with torch.no_grad(), torch.autocast(images.device.type, enabled=False):
                for layer in (layer for layer in self.layers.values() if layer.weight.requires_grad):
                    scale = (self.bound / estimate_spectral_norm(layer)).clamp(max=1)
                    layer.get_buffer("spectral_scale").copy_(scale)
        # The clone keeps the graph of an earlier pass in the same step valid.
        weights = {
            f"{name}.weight".lstrip("."): layer.weight * layer.get_buffer("spectral_scale").clone()
            for name, layer in self.layers.items()
        }
        return functional_call(self.model, weights, images)


def estimate_spectral_norm(layer: Layer) -> Tensor:
    """Apply one power iteration to `layer.singular_vector`, and return the largest singular value."""
    vector = layer.get_buffer("singular_vector")
    inputs = _apply_weight(layer, vector, transposed=True)
    outputs = _apply_weight(layer, F.normalize(inputs.flatten(1)).view(inputs.shape), transposed=False)
    norm = torch.linalg.vector_norm(outputs)
    vector.copy_(torch.where(norm > 0, outputs / norm, vector))  # a layer may be initialised to zero
    return norm


def _apply_weight(layer: Layer, values: Tensor, transposed: bool) -> Tensor:
    if isinstance(layer, nn.Linear):
        return values @ (layer.weight if transposed else layer.weight.T)
    zeros = [0] * len(layer.stride)
    return torch.convolution(
        values, layer.weight, None, layer.stride, zeros, layer.dilation, transposed, zeros, layer.groups
    )
