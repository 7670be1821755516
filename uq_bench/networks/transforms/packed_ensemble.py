"""Packed ensembles (Laurent et al., 2023): narrow independent members in the groups of one network."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from uq_bench.core.options import PositiveFloat, PositiveInt
from uq_bench.networks.backbones.resnet import PaddedShortcut
from uq_bench.networks.members import MemberBackbone

BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d)


class PackedEnsemble(MemberBackbone):
    """Rebuilds each layer with one group of channels for each member, `alpha` / `members` times as wide.

    The first layer gives every member the whole image. With `alpha` = `members`, it is a deep ensemble whose
    members share their batches.
    """

    keeps_weights = False

    def __init__(self, backbone: nn.Module, *, members: PositiveInt, alpha: PositiveFloat) -> None:
        super().__init__(backbone, members)
        self.alpha, self.loss_scale = alpha, members
        first_layer = next(iter(self.find_layers().values()))
        self.first_width = len(first_layer.weight)
        for name, layer in list(self.named_modules()):
            if packed := self._pack_layer(layer, layer is first_layer):
                self.set_submodule(name, packed)
            elif list(layer.parameters(recurse=False)):
                raise self.create_error(
                    f"{name} is a {type(layer).__name__}, and only Conv2d, Linear and BatchNorm layers can "
                    "be split into members"
                )

    def forward(self, images: Tensor) -> Tensor:
        return self.backbone(images).unflatten(1, (self.member_count, -1))

    def check_features(self, images: Tensor, features: Tensor) -> None:
        if not self.are_members_independent(images, features, dict(self.named_parameters())):
            raise self.create_error(
                "it concatenates, permutes or normalises channels, which mixes the members"
            )

    def _scale_width(self, channel_count: int) -> int:
        """Multiples of the first layer's width stay its multiples, as flattening and padding require."""
        unit = channel_count if channel_count % self.first_width else self.first_width
        return channel_count // unit * math.ceil(unit * self.alpha / self.member_count)

    @torch.no_grad()
    def _pack_layer(self, layer: Any, is_first: bool) -> nn.Module | None:
        """Return the replacement of `layer`, or None if its type has none."""
        members, packed = self.member_count, None
        if type(layer) is PaddedShortcut:
            return PackedShortcut(self._scale_width(sum(layer.padding)), layer.stride, members)
        if type(layer) in BATCH_NORMS:
            width = members * self._scale_width(layer.num_features)
            packed = type(layer)(width, layer.eps, layer.momentum, layer.affine, layer.track_running_stats)
            if layer.affine:
                packed.weight.fill_(layer.weight.mean())  # some backbones start a block's last scale at 0
        elif type(layer) in (nn.Conv2d, nn.Linear):
            packed = self._pack_weight_layer(layer, is_first)
            # The backbone's own initial variance, corrected for the fan-in of one member.
            fan_in_ratio = layer.weight[0].numel() / packed.weight[0].numel()
            for name, parameter in packed.named_parameters():
                parameter.normal_(0, math.sqrt(fan_in_ratio * getattr(layer, name).square().mean()))
        return packed

    def _pack_weight_layer(self, layer: nn.Conv2d | nn.Linear, is_first: bool) -> nn.Conv2d | nn.Linear:
        group_count, has_bias = 1 if is_first else self.member_count, layer.bias is not None
        input_count = layer.in_features if isinstance(layer, nn.Linear) else layer.in_channels
        input_count = input_count if is_first else self._scale_width(input_count)
        output_count = self.member_count * self._scale_width(len(layer.weight))
        if isinstance(layer, nn.Linear):
            return PackedLinear(input_count, output_count, has_bias, group_count)
        subgroup_count = input_count if 1 < layer.groups == layer.in_channels else layer.groups
        if input_count % subgroup_count or output_count % (group_count * subgroup_count):
            raise self.create_error(
                f"a member's width at alpha={self.alpha} does not fit groups={layer.groups}"
            )
        names = ("kernel_size", "stride", "padding", "dilation", "padding_mode")
        return nn.Conv2d(
            group_count * input_count,
            output_count,
            groups=group_count * subgroup_count,
            bias=has_bias,
            **{name: getattr(layer, name) for name in names},
        )


class PackedLinear(nn.Linear):
    """A block-diagonal linear layer. Each of `group_count` groups reads its own `in_features` inputs."""

    def __init__(self, in_features: int, out_features: int, bias: bool, group_count: int) -> None:
        super().__init__(in_features, out_features, bias)
        self.group_count = group_count

    def forward(self, inputs: Tensor) -> Tensor:
        groups = (self.group_count, -1)
        outputs = torch.einsum(
            "...gi,goi->...go", inputs.unflatten(-1, groups), self.weight.unflatten(0, groups)
        )
        return outputs.flatten(-2) if self.bias is None else outputs.flatten(-2) + self.bias.to(outputs.dtype)


class PackedShortcut(PaddedShortcut):
    """Pads each member's group of channels separately."""

    def __init__(self, extra_channels: int, stride: int, member_count: int) -> None:
        super().__init__(extra_channels, stride)
        self.member_count = member_count

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat(
            [PaddedShortcut.forward(self, part) for part in x.chunk(self.member_count, 1)], dim=1
        )
