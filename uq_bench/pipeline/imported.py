"""Matches a dataset's preprocessing and class order to imported weights."""

import unicodedata
from dataclasses import replace
from pathlib import Path
from typing import Any

from uq_bench.config.components import import_target
from uq_bench.config.schema import Backbone, Config
from uq_bench.core.errors import UserError, format_truncated_list
from uq_bench.data.module import ImageDataModule
from uq_bench.data.sources.preprocessing import ImagePreprocessor
from uq_bench.data.sources.user_images import UserImages
from uq_bench.networks.backbones.pretrained import PretrainedBackbone
from uq_bench.networks.checkpoint_file import Checkpoint, read_checkpoint
from uq_bench.serialization.manifest import WEIGHTS_FILE, NetworkSpec, PredictorManifest


def get_backbone_preprocessor(backbone: Backbone) -> ImagePreprocessor | None:
    """Return the preprocessing that a `PretrainedBackbone` brings, and None for any other backbone."""
    backbone_class = import_target(backbone.target)
    is_pretrained = isinstance(backbone_class, type) and issubclass(backbone_class, PretrainedBackbone)
    return backbone_class.create_preprocessor(**backbone.options) if is_pretrained else None


def resolve_backbone_options(backbone: Backbone) -> dict[str, Any]:
    """Return the options that a `PretrainedBackbone` adds to saved predictors and store keys."""
    is_pretrained = get_backbone_preprocessor(backbone) is not None
    return import_target(backbone.target).resolve_options(**backbone.options) if is_pretrained else {}


def read_saved_preprocessor(config: Config) -> ImagePreprocessor | None:
    """Return the preprocessing of the saved predictor whose weights are scored unchanged, if any."""
    manifest = None if config.requires_training else _read_saved_manifest(config)
    return manifest.networks.framing if manifest and isinstance(manifest.networks, NetworkSpec) else None


def adapt_preprocessor(source: UserImages, config: Config) -> None:
    """Take the number of channels from the weights, and drop alpha as torchvision's `ImageFolder` does."""
    backbone, options, preprocessor = config.backbone, config.dataset.options, source.framing
    if backbone.weights:
        channels = read_checkpoint(Path(backbone.weights), backbone.weights_key).get_input_channels()
        preprocessor = replace(
            preprocessor, shape=(channels or preprocessor.shape[0], *preprocessor.shape[1:])
        )
    if not config.requires_training and not read_saved_preprocessor(config):
        if source.has_alpha and not options.get("alpha"):
            preprocessor = replace(preprocessor, alpha="drop")
        if preprocessor.pixel_range and not options.get("pixel_range"):
            low, high = preprocessor.pixel_range
            raise UserError(
                f"The pixel values in {source.location} run from {low:g} to {high:g}, and the imported "
                "weights do not record how they were scaled. Set dataset.pixel_range=[low,high] to the "
                "values that training mapped to 0 and 1, before backbone.mean and backbone.std."
            )
    source.framing = preprocessor


def resolve_head_classes(
    config: Config, task: ImageDataModule, checkpoint: Checkpoint | None
) -> list[str] | None:
    """Return the class of each output of the imported head, or None if they follow the dataset's labels."""
    order, source_classes = config.backbone.class_order, list(task.source_classes)
    if order == "text":
        return sorted(source_classes)
    if order == "natural":
        return source_classes
    if isinstance(order, list):
        names = _normalize_names(order)
        if missing := [name for name in task.classes if name not in names]:
            raise UserError(
                f"backbone.class_order lacks the dataset's class {format_truncated_list(map(repr, missing))}."
            )
        return names
    if checkpoint is None:
        return None

    manifest = _read_saved_manifest(config)
    names = _normalize_names((manifest.classes if manifest else checkpoint.class_names) or [])
    if set(task.classes) <= set(names):
        return names
    if any(name in names and names.index(name) != index for index, name in enumerate(source_classes)):
        raise UserError(
            f"{checkpoint.path} has the classes [{format_truncated_list(names)}], and the dataset has "
            f"[{format_truncated_list(source_classes)}]. Set backbone.class_order to the dataset's names, in "
            "the order of the network's outputs."
        )
    _check_order_is_unambiguous(task, checkpoint)
    return None


def _check_order_is_unambiguous(task: ImageDataModule, checkpoint: Checkpoint) -> None:
    natural_order, text_order = list(task.source_classes), sorted(task.source_classes)
    covers_all_classes = len(task.classes) == len(natural_order) or any(
        tensor.ndim == 2 and len(tensor) == len(natural_order) for tensor in checkpoint.state.values()
    )
    orders_differ = any(text_order[label] != natural_order[label] for label in task.source_labels)
    if isinstance(task.source, UserImages) and covers_all_classes and orders_differ:
        raise UserError(
            f"{checkpoint.path} does not name its classes, and their order is ambiguous. Set "
            f"backbone.class_order=text for [{format_truncated_list(text_order, 4)}], as torchvision's "
            "ImageFolder sorts them; backbone.class_order=natural for "
            f"[{format_truncated_list(natural_order, 4)}], as timm and uq-bench do; or list the names in the "
            "order of the network's outputs."
        )


def _normalize_names(names: list[str] | list[int | str]) -> list[str]:
    return [unicodedata.normalize("NFC", str(name)) for name in names]


def _read_saved_manifest(config: Config) -> PredictorManifest | None:
    path = Path(config.backbone.weights or "")
    is_saved_predictor = path.name == WEIGHTS_FILE and path.with_name(PredictorManifest.file_name).is_file()
    return PredictorManifest.read(path.parent) if is_saved_predictor else None
