"""Any model from timm, with its pretrained input size, crop, interpolation and normalisation."""

import re
from dataclasses import replace
from difflib import SequenceMatcher
from statistics import fmean
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from uq_bench.core.errors import UserError
from uq_bench.core.options import PositiveInt
from uq_bench.data.sources.preprocessing import ImagePreprocessor, Shape
from uq_bench.networks.backbones.pretrained import PretrainedBackbone, resize_images
from uq_bench.networks.weights import merge_classifiers

SUGGESTION_COUNT = 3


class FeatureSlice(nn.Module):
    """Replaces one of several classifiers, and zero-pads its input to the concatenation of all inputs."""

    def __init__(self, leading_count: int, trailing_count: int) -> None:
        super().__init__()
        self.padding = (leading_count, trailing_count)

    def forward(self, features: Tensor) -> Tensor:
        return F.pad(features, self.padding)


class Timm(PretrainedBackbone):
    """A timm model without its classifier. `forward` resizes inputs of any other size, such as CIFAR's.

    Args:
        name: The timm architecture, with an optional `.tag` for the weights.
        size: The input height and width. None selects the pretrained size.
        original_head: Whether the original classifiers will be used. If they are not one linear layer on
            the pooled features, the features become the concatenated inputs of their linear layers.
    """

    def __init__(
        self,
        shape: Shape,
        *,
        name: str,
        pretrained: bool,
        size: PositiveInt | None,
        original_head: bool = False,
    ) -> None:
        super().__init__()
        config = _get_pretrained_config(name)
        self.size = self.create_preprocessor(name=name, size=size).shape[1:]
        options: dict[str, Any] = {"img_size": self.size} if size and config.fixed_input_size else {}
        try:
            self.model: Any = timm.create_model(name, pretrained=pretrained, in_chans=shape[0], **options)
        except (OSError, RuntimeError) as error:
            raise UserError(
                f"timm could not load {name}: {str(error).splitlines()[0]} Without a connection, "
                "set backbone.pretrained=false and pass the model's file as backbone.weights."
            ) from None
        self.normalisation = [
            values if len(values) == shape[0] else [fmean(values)] for values in (config.mean, config.std)
        ]
        example = torch.rand(1, *shape)
        self.original_head_state = (
            self._replace_classifiers(example) if original_head else self._remove_head(example)
        )

    @staticmethod
    def create_preprocessor(*, name: str, size: int | None, **_: object) -> ImagePreprocessor:  # type: ignore[override]
        config = _get_pretrained_config(name)
        height, width = (size, size) if size else config.input_size[1:]
        framing = ImagePreprocessor(
            (3, height, width), config.crop_pct, config.interpolation, resize_mode=config.crop_mode
        )
        if config.crop_mode == "border":
            red, green, blue = (round(255 * value) for value in config.mean)
            return replace(framing, fill=(red, green, blue))
        return framing

    def forward(self, images: Tensor) -> Tensor:
        return self.model(resize_images(images, self.size))

    @torch.no_grad()
    def _remove_head(self, example: Tensor) -> dict[str, Tensor] | None:
        """Remove the classifier. Return its weights if they map the features linearly to the logits."""
        head, logits = self.model.get_classifier(), self.eval()(example)
        self.model.reset_classifier(0)
        features = self.eval()(example)
        if not isinstance(head, nn.Linear | nn.Conv2d) or head.weight[0].numel() != features.shape[1]:
            return None
        weight = head.weight.flatten(1)
        bias = weight.new_zeros(len(weight)) if head.bias is None else head.bias.detach()
        state = {"weight": weight, "bias": bias}
        return state if torch.allclose(F.linear(features, **state), logits, atol=1e-3) else None

    @torch.no_grad()
    def _replace_classifiers(self, example: Tensor) -> dict[str, Tensor] | None:
        """Return the weights of one linear layer that gives the mean of the classifiers' logits, if any."""
        classifier = self.model.get_classifier()
        if isinstance(classifier, nn.Linear | nn.Conv2d):
            return self._remove_head(example)
        logits = self.eval()(example)
        modules = set(nn.ModuleList(classifier if isinstance(classifier, tuple) else [classifier]).modules())
        layers = {
            name: layer
            for name, layer in self.model.named_modules()
            if layer in modules and isinstance(layer, nn.Linear) and layer.out_features == logits.shape[1]
        }
        if not layers:
            return self._remove_head(example)
        widths = [layer.in_features for layer in layers.values()]
        for index, name in enumerate(layers):
            self.model.set_submodule(name, FeatureSlice(sum(widths[:index]), sum(widths[index + 1 :])))
        self.classifier_names = list(layers)
        state = merge_classifiers([layer.state_dict() for layer in layers.values()])
        if not torch.allclose(F.linear(self(example), **state), logits, atol=1e-3):
            raise UserError(
                "The logits of this timm model are not linear in its features, so its original "
                "classifiers cannot be evaluated. Set backbone.finetune=true to train a linear head."
            )
        return state


def _get_pretrained_config(name: str) -> Any:
    architecture, _, tag = name.partition(".")
    if not timm.is_model(architecture):
        choices = timm.list_pretrained() if tag else timm.list_models()
        raise UserError(f"backbone.name: timm has no model '{architecture}'. {_suggest_names(name, choices)}")
    if tag and name not in (choices := timm.list_pretrained(f"{architecture}.*")):
        raise UserError(
            f"backbone.name: timm has no weights '{name}'. {_suggest_names(name, choices or [architecture])}"
        )
    return timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()


def _suggest_names(name: str, choices: list[str]) -> str:
    """Rank `choices` by the words shared with `name` without its Hub organisation, then by spelling."""
    query = name.rpartition("/")[2].lower().replace("-", "_")
    words = set(re.split(r"[_.]", query))

    def compute_similarity(candidate: str) -> tuple[int, float]:
        shared_words = words.intersection(re.split(r"[_.]", candidate))
        return sum(map(len, shared_words)), SequenceMatcher(None, query, candidate).ratio()

    closest = sorted(choices, key=compute_similarity, reverse=True)[:SUGGESTION_COUNT]
    return f"Did you mean {' or '.join(map(repr, closest))}?"
