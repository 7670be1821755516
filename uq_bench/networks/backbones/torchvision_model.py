"""Any classifier from torchvision, with the preprocessing of its weights."""

from pickle import UnpicklingError
from typing import Any

import torchvision
from torch import nn
from torchvision.models import get_model, get_model_weights, list_models

from uq_bench.core.errors import UserError, format_suggestion
from uq_bench.data.sources.preprocessing import ImagePreprocessor, Shape
from uq_bench.networks.backbones.library_classifier import LibraryClassifier, compute_crop_fraction

AUXILIARY_HEADS = {"googlenet": ("aux1", "aux2"), "inception_v3": ("AuxLogits",)}


class Torchvision(LibraryClassifier):
    """A torchvision model without its classifier.

    Args:
        name: The architecture, with an optional `.WEIGHTS` suffix. Without one, torchvision's default.
    """

    def __init__(self, shape: Shape, *, name: str, pretrained: bool) -> None:
        architecture, weights = _parse_name(name)
        transform = weights.transforms()
        size = transform.crop_size * 2
        # The builders derive these options from the weights, which a saved predictor does not pass.
        options: dict[str, Any] = {"image_size": size[0]} if architecture.startswith("vit_") else {}
        if architecture in AUXILIARY_HEADS:
            options = {"transform_input": True, "init_weights": False}
        model: Any = (
            _load_model(architecture, weights, options) if pretrained else get_model(architecture, **options)
        )
        for head_name in AUXILIARY_HEADS.get(architecture, ()):
            model.aux_logits = False
            setattr(model, head_name, None)
        super().__init__(shape, name, model, size, (transform.mean, transform.std))
        self.remove_head()

    @staticmethod
    def create_preprocessor(*, name: str, **_: object) -> ImagePreprocessor:  # type: ignore[override]
        transform = _parse_name(name)[1].transforms()
        [size], [resize_size] = transform.crop_size, transform.resize_size
        return ImagePreprocessor(
            (3, size, size), compute_crop_fraction(size, resize_size), transform.interpolation.value
        )

    @staticmethod
    def resolve_options(*, name: str, **_: object) -> dict[str, Any]:  # type: ignore[override]
        """Name the weights, as torchvision's default can change between its releases."""
        architecture, weights = _parse_name(name)
        return {"name": f"{architecture}.{weights.name}"}


def _parse_name(name: str) -> tuple[str, Any]:
    """Return the architecture and the member of its weights enum."""
    architecture, _, tag = name.partition(".")
    if architecture not in (choices := list_models(torchvision.models)):
        suggestion = format_suggestion(architecture.lower(), choices)
        raise UserError(f"backbone.name: torchvision has no classifier '{architecture}'. {suggestion}")
    members = get_model_weights(architecture).__members__
    if (tag := tag.upper() or "DEFAULT") not in members:
        raise UserError(
            f"backbone.name: torchvision's {architecture} has no weights '{tag}'. "
            f"Choose from: {', '.join(members)}."
        )
    return architecture, members[tag]


def _load_model(architecture: str, weights: Any, options: dict[str, Any]) -> nn.Module:
    try:
        # The builder unpickles the cached file without restriction, so validate that it has only tensors.
        weights.get_state_dict(check_hash=True, weights_only=True)
        return get_model(architecture, weights=weights, **options)
    except (UnpicklingError, EOFError):
        cause = "The file is not a state dict of tensors. Delete it from the cache in $TORCH_HOME."
    except (OSError, RuntimeError) as error:
        cause = (
            f"{str(error).splitlines()[0].rstrip('.')}. Without a connection, set backbone.pretrained=false "
            "and pass the model's file as backbone.weights."
        )
    raise UserError(f"torchvision could not load {weights.url}: {cause}")
