"""MIMO (Havasi et al., 2021): one network with an input and a head for each member."""

import math

import torch
from torch import Tensor, nn

from uq_bench.core.options import Fraction, PositiveInt
from uq_bench.networks.members import MemberBackbone


class Mimo(MemberBackbone):
    """Widens the first layer to take `members` images, concatenated along the channels.

    In eval mode, all inputs hold the same image. In training, each holds its own permutation of the batch,
    and each member's features are permuted back, so that row i of every member belongs to target i.

    Args:
        input_repetition: The fraction of a training batch's rows in which all inputs hold the same image.
    """

    keeps_weights = False

    def __init__(self, backbone: nn.Module, *, members: PositiveInt, input_repetition: Fraction) -> None:
        super().__init__(backbone, members)
        self.input_repetition, self.loss_scale = input_repetition, members
        name, layer = next(iter(self.find_layers().items()))
        if getattr(layer, "groups", 1) > 1 or not isinstance(layer.weight, nn.Parameter):
            raise self.create_error(f"its first layer, {name}, is grouped or has a computed weight")
        weight = layer.weight.detach()
        others = [weight.square().mean().sqrt() * torch.randn_like(weight) for _ in range(members - 1)]
        layer.weight = nn.Parameter(torch.cat([weight, *others], dim=1) / math.sqrt(members))
        setattr(
            layer, "in_channels" if isinstance(layer, nn.Conv2d) else "in_features", layer.weight.shape[1]
        )

    def forward(self, images: Tensor) -> Tensor:
        if not self.training:
            features = self.backbone(torch.cat([images] * self.member_count, dim=1))
            return torch.stack([features] * self.member_count, dim=1)
        indices = self._sample_permutations(len(images), images.device)
        features = self.backbone(torch.cat([images[column] for column in indices.T], dim=1))
        return features[indices.argsort(0)]

    def _sample_permutations(self, image_count: int, device: torch.device) -> Tensor:
        """Return N × M image indices. Each column is a permutation."""
        order = torch.rand(image_count, device=device).argsort()
        repeated, mixed = order.tensor_split([int(self.input_repetition * image_count)])
        mixed = mixed[torch.rand(len(mixed), self.member_count, device=device).argsort(0)]
        return torch.cat([repeated[:, None].expand(-1, self.member_count), mixed])
