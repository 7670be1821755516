"""A backbone made from another library's RGB classifier, by removing its last linear layer."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import torch
from torch import Tensor, nn

from uq_bench.core.errors import UserError
from uq_bench.data.sources.preprocessing import Shape
from uq_bench.networks.backbones.pretrained import PretrainedBackbone, resize_images
from uq_bench.networks.user_model import MissingHeadError, find_head


class LibraryClassifier(PretrainedBackbone):
    """Resizes its input to `size`, and repeats a single channel three times.

    Args:
        name: The value of `backbone.name`, for error messages.
        normalisation: The mean and the standard deviation of each RGB channel.
    """

    def __init__(
        self,
        shape: Shape,
        name: str,
        model: nn.Module,
        size: Sequence[int],
        normalisation: Sequence[Sequence[float]],
    ) -> None:
        super().__init__()
        if shape[0] not in (1, 3):
            raise UserError(f"backbone.name={name} takes images with 1 or 3 channels, not {shape[0]}.")
        self.name, self.size = name, tuple(size)
        self.model: Any = model
        self.normalisation = [list(values) if shape[0] == 3 else [fmean(values)] for values in normalisation]

    def convert_images(self, images: Tensor) -> Tensor:
        return resize_images(images, self.size).expand(-1, 3, -1, -1)

    def forward(self, images: Tensor) -> Tensor:
        return self.model(self.convert_images(images))

    @torch.no_grad()
    def remove_head(self) -> str:
        """Move the classifier to `original_head_state`, and return its name in `model`."""
        try:
            head_name = find_head(self.eval(), torch.rand(1, 3, *self.size))
        except MissingHeadError:
            raise UserError(
                f"The logits of backbone.name={self.name} are not the output of one linear layer. "
                "Use the model with backbone=timm, or through uq_bench.fit."
            ) from None
        head: Any = self.get_submodule(head_name)
        self.set_submodule(head_name, nn.Identity())
        bias = head.weight.new_zeros(head.out_features) if head.bias is None else head.bias.detach()
        self.original_head_state = {"weight": head.weight.detach(), "bias": bias}
        return head_name.removeprefix("model.")


def compute_crop_fraction(crop_size: int, resize_size: int) -> float:
    """Return the ratio, rounded down so that ⌊`crop_size` / ratio⌋ = `resize_size` in floating point."""
    return 1.0 if crop_size == resize_size else math.nextafter(crop_size / resize_size, 0)
