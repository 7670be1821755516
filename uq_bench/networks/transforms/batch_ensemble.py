"""BatchEnsemble (Wen et al., 2020): members that share each weight matrix, up to a rank-one factor."""

from typing import Any

import torch
from torch import Tensor, nn

from uq_bench.core.options import NonNegativeFloat, PositiveFloat, PositiveInt
from uq_bench.networks.members import MemberBackbone

FACTOR_NAMES = ("input_factors", "output_factors")


class BatchEnsemble(MemberBackbone):
    """In each `nn.Conv2d` and `nn.Linear`, member m computes s_m ⊙ layer(r_m ⊙ x) + b_m.

    Each image is repeated for the `members`, which share the normalisation layers. A layer without a bias has
    no b_m.

    Args:
        std: r and s start from N(1, `std`²). They have no weight decay, which would shrink them to 0.
        lr_factor: The learning rate of r and s, relative to the recipe's.
    """

    def __init__(
        self, backbone: nn.Module, *, members: PositiveInt, std: NonNegativeFloat, lr_factor: PositiveFloat
    ) -> None:
        super().__init__(backbone, members)
        self.passes_per_image = members
        for layer in self.find_layers().values():
            output_count, input_count = len(layer.weight), layer.weight.shape[1] * getattr(layer, "groups", 1)
            layer.input_factors = nn.Parameter(1 + std * torch.randn(members, input_count))
            layer.output_factors = nn.Parameter(1 + std * torch.randn(members, output_count))
            layer.member_biases = (
                None if layer.bias is None else nn.Parameter(torch.zeros(members, output_count))
            )
            layer.lr_factors = dict.fromkeys(FACTOR_NAMES, lr_factor)
            layer.weight_decay_factors = dict.fromkeys(FACTOR_NAMES, 0.0)
            if type(layer) is nn.Conv2d and layer.groups == 1:
                layer.__class__ = FoldedConv2d
            else:
                layer.register_forward_pre_hook(_scale_inputs)
                layer.register_forward_hook(_scale_outputs)

    def forward(self, images: Tensor) -> Tensor:
        features = self.backbone(torch.cat([images] * self.member_count))
        return features.unflatten(0, (self.member_count, -1)).transpose(0, 1)

    def check_features(self, images: Tensor, features: Tensor) -> None:
        names = [name for name, _ in self.named_parameters() if name.endswith(FACTOR_NAMES)]
        if not self.are_members_independent(images, features, names):
            raise self.create_error("the batch is not the first axis of every layer's input")


class FoldedConv2d(nn.Conv2d):
    """Multiplies r_m and s_m into a kernel for each member, which is faster than scaling the feature maps."""

    input_factors: Tensor
    output_factors: Tensor
    member_biases: Tensor

    def forward(self, input: Tensor) -> Tensor:
        weight, member_count = self.weight, len(self.input_factors)
        factors = self.output_factors[:, :, None, None, None] * self.input_factors[:, None, :, None, None]
        biases = (
            [None] * member_count
            if self.bias is None
            else self.output_factors * self.bias + self.member_biases
        )
        parts = input.split([input.shape[0] // member_count] * member_count)
        members = zip(parts, factors, biases, strict=True)
        return torch.cat([self._conv_forward(part, weight * factor, bias) for part, factor, bias in members])


def _scale_inputs(layer: Any, arguments: tuple[Tensor]) -> Tensor:
    [inputs] = arguments
    return inputs * _expand_members(layer, layer.input_factors, inputs)


def _scale_outputs(layer: Any, _: object, outputs: Tensor) -> Tensor:
    outputs = outputs * _expand_members(layer, layer.output_factors, outputs)
    biases = layer.member_biases
    return outputs if biases is None else outputs + _expand_members(layer, biases, outputs)


def _expand_members(layer: nn.Module, values: Tensor, activations: Tensor) -> Tensor:
    """Repeat the rows of `values` (M × C) so that they broadcast against the M · N rows of `activations`."""
    row_count, channel_count = activations.shape[0] // len(values), values.shape[1]
    rows = values.to(activations.dtype)[:, None].expand(-1, row_count, -1)
    if isinstance(layer, nn.Conv2d):
        return rows.reshape(-1, channel_count, 1, 1)
    return rows.reshape(-1, *[1] * (activations.ndim - 2), channel_count)
