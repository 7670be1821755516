"""The interface of a backbone that defines its preprocessing and has a pretrained classifier."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from uq_bench.data.sources.preprocessing import ImagePreprocessor


class PretrainedBackbone(nn.Module, ABC):
    """A subclass with the option `original_head` receives True if the original classifier is evaluated."""

    normalisation: Sequence[Sequence[float]]
    """The mean and the standard deviation of each channel."""
    original_head_state: dict[str, Tensor] | None = None
    """The `weight` and `bias` that map the features to the original logits, if they are linear."""
    classifier_names: Sequence[str] = ()
    """The layers that `original_head_state` merges, if the model has several classifiers."""
    class_names: list[str] | None = None
    """The class of each original logit, if the model records them."""

    @staticmethod
    @abstractmethod
    def create_preprocessor(**options: Any) -> ImagePreprocessor:
        """Return the preprocessing of image files, from the backbone's options."""

    @staticmethod
    def resolve_options(**options: Any) -> dict[str, Any]:
        """Return the options that pin what `options` refer to, for saved predictors and store keys."""
        return {}


def resize_images(images: Tensor, size: Sequence[int]) -> Tensor:
    """Resize N × C × H × W `images` bilinearly to the height and width in `size`."""
    if images.shape[2:] == size:
        return images
    return F.interpolate(images, size, mode="bilinear", antialias=images.shape[2] > size[0])


def find_pretrained_backbone(network: nn.Module) -> PretrainedBackbone | None:
    """Return the first `PretrainedBackbone` in `network`, including one that a transform wrapped."""
    return next((module for module in network.modules() if isinstance(module, PretrainedBackbone)), None)
