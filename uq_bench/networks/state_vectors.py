"""Converts between a network's state and two vectors, so that several states can be stacked."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

VECTOR_NAMES = ("weights", "statistics")
"""The parameters, and the floating-point buffers such as BatchNorm's running statistics."""


def flatten_state(network: nn.Module) -> dict[str, Tensor]:
    """Return a CPU copy of each of `VECTOR_NAMES`. The order does not depend on the memory format."""
    return {
        name: torch.cat([tensor.detach().flatten() for tensor in tensors.values()]).cpu()
        for name, tensors in _group_tensors(network).items()
    }


def unflatten_state(network: nn.Module, vectors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the entries of `network`'s state dict that `vectors` hold, as views of them."""
    groups, state = _group_tensors(network), {}
    for name, vector in vectors.items():
        parts = vector.split([tensor.numel() for tensor in groups[name].values()])
        for (key, tensor), part in zip(groups[name].items(), parts, strict=True):
            state[key] = part.view(tensor.shape)
    return state


def _group_tensors(network: nn.Module) -> dict[str, dict[str, Tensor]]:
    buffers = {name: buffer for name, buffer in network.named_buffers() if buffer.is_floating_point()}
    return {"weights": dict(network.named_parameters()), "statistics": buffers}
