"""Dropout insertion for any backbone, and dropout with one mask for the batch."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from uq_bench.core.errors import UserError

ACTIVATIONS = (nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.GELU, nn.SiLU, nn.Hardswish, nn.ELU, nn.Tanh)


class ChannelDropout(nn.Dropout):
    """Drops whole channels. They are on axis 1, or on the last axis if its size is `linear_width`."""

    def __init__(self, rate: float, linear_width: int | None) -> None:
        super().__init__(rate)
        self.linear_width = linear_width

    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return input
        channel_axis = input.ndim - 1 if input.shape[-1] == self.linear_width else 1
        shape = [size if axis in (0, channel_axis) else 1 for axis, size in enumerate(input.shape)]
        return input * F.dropout(input.new_ones(shape), self.p)


def add_dropout(backbone: nn.Module, rate: float, by_channel: bool = False) -> None:
    """Insert dropout at `rate` after every activation module, without changing any state-dict key.

    With `by_channel`, it drops the output channels of the preceding convolution or linear layer.
    """
    activations = [
        (parent, name, child)
        for parent in backbone.modules()
        for name, child in parent.named_children()
        if isinstance(child, ACTIVATIONS)
    ]
    if not activations:
        raise UserError(
            "method.backbone_dropout inserts dropout after activation modules such as nn.ReLU, and this "
            "backbone has none. Use method=ll_dropout, or add nn.Dropout layers to the backbone and set "
            "method.backbone_dropout=0."
        )
    widths = _find_linear_widths(backbone)
    for parent, name, activation in activations:
        dropout = ChannelDropout(rate, widths[activation]) if by_channel else nn.Dropout(rate)
        setattr(parent, name, nn.Sequential(activation, dropout))


def _find_linear_widths(backbone: nn.Module) -> dict[nn.Module, int | None]:
    """Map each module to the output size of the last weight layer before it, or None for a convolution."""
    widths, width = {}, None
    for module in backbone.modules():
        if isinstance(module, nn.Linear | nn.modules.conv._ConvNd):
            width = module.out_features if isinstance(module, nn.Linear) else None
        widths[module] = width
    return widths


def apply_shared_dropout(values: Tensor, rate: float, generator: torch.Generator) -> Tensor:
    """Apply dropout to `values` (N × …) with one mask for all N images, which samples one network."""
    mask = (torch.rand(values.shape[1:], generator=generator) >= rate) / (1 - rate)
    return values * mask.to(values)
