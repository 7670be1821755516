"""The transform that `backbone.freeze` applies."""

from typing import Self

import torch
from torch import Tensor, nn


class FrozenBackbone(nn.Module):
    """φ = backbone(x) / `scale`, with fixed weights, and with BatchNorm and dropout always in eval mode.

    `scale` is the root mean square of the training images' features, so one recipe suits any backbone. A
    scalar keeps the features' signs and directions, which OOD scores depend on.
    """

    scale: Tensor

    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        self.model = backbone.requires_grad_(False)
        self.register_buffer("scale", torch.ones(()))
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        return self.scale_features(self.model(images))

    def scale_features(self, features: Tensor) -> Tensor:
        return features / self.scale

    def train(self, mode: bool = True) -> Self:
        return super().train(False)
