"""Checks that imported weights fit the dataset, before any result is computed from them."""

import numpy as np
import torch

from uq_bench.config.schema import Config
from uq_bench.core.cache import Arrays
from uq_bench.core.errors import UserError
from uq_bench.core.seeds import SeedName
from uq_bench.data.sources.user_images import UserImages
from uq_bench.data.splits import StoredSplit
from uq_bench.evaluation.chance import Agreement, compute_agreement
from uq_bench.networks.heads.head import log_softmax
from uq_bench.networks.inference import apply_in_chunks, use_evaluation_mode
from uq_bench.networks.input_size import score_input_sizes
from uq_bench.networks.network import Network
from uq_bench.pipeline.data import RunData
from uq_bench.pipeline.imported import get_backbone_preprocessor, read_saved_preprocessor

SAMPLE_SIZES = (128, 2000)
"""The larger sample is scored only where the smaller one is inconclusive."""
MAX_SIZE_CHECK_VALUES = 2**23


def check_imported_network(network: Network, config: Config, data: RunData) -> None:
    """Raise `UserError` if `network` scores near chance, or if its input size is unknown."""
    if not config.backbone.allow_chance_accuracy:
        _check_accuracy(network, config, data)
    if isinstance(data.task.source, UserImages) and config.backbone.weights:
        _check_input_size(network, config, data, data.task.source)


def _check_accuracy(network: Network, config: Config, data: RunData) -> None:
    if len(np.unique(data.task.test.labels)) < 2:
        return  # on one class, any accuracy equals that of chance
    for sample_size in SAMPLE_SIZES:
        sample = data.task.test.sample_subset(
            min(sample_size, len(data.task.test)), SeedName.IMPORTED_WEIGHTS_CHECK
        )
        agreement = _measure_agreement(network, sample, data)
        if agreement.is_far_above_chance:
            return
    if agreement.is_near_chance:
        causes = "".join(f"\n- {cause}" for cause in _list_likely_causes(config, data))
        raise UserError(
            f"The imported network has accuracy {agreement.accuracy:.3f} on {len(sample)} test images, where "
            f"chance gives {agreement.chance_accuracy:.3f}. Its training probably differed in:{causes}\n"
            "If this accuracy is expected, set backbone.allow_chance_accuracy=true."
        )


def _measure_agreement(network: Network, sample: StoredSplit, data: RunData) -> Agreement:
    @use_evaluation_mode()
    def predict_classes() -> Arrays:
        logits = torch.cat(
            [apply_in_chunks(network, images) for images in sample.iterate_batches(network.device)]
        )
        return {"classes": log_softmax(logits).argmax(1).numpy(force=True)}

    identity = ["predicted classes", network.fingerprint, sample.fingerprint]
    arrays = data.storage.cache("checks", "accuracy", identity, [__name__, *network.code], predict_classes)
    return compute_agreement(arrays["classes"], sample.labels)


def _list_likely_causes(config: Config, data: RunData) -> list[str]:
    causes = ["the order of the classes: backbone.class_order", "normalisation: backbone.mean, backbone.std"]
    if isinstance(data.task.source, UserImages):
        causes.append(
            f"the input size, here {_format_size(data)}, or the crop: dataset.size, dataset.resize_mode, "
            "dataset.crop_fraction"
        )
    if "size" in config.backbone.options:
        causes.append("the size that the model resizes its input to: backbone.size")
    if "stem" in config.backbone.options:
        causes.append("max pooling after a 3 × 3 stem: backbone.stem=cifar_maxpool, or cifar for none")
    return causes


def _check_input_size(network: Network, config: Config, data: RunData, source: UserImages) -> None:
    backbone, dataset_size = config.backbone, config.dataset.options.get("size")
    if read_saved_preprocessor(config):
        return
    if preprocessor := get_backbone_preprocessor(backbone):
        model_shape = preprocessor.shape
        if backbone.options.get("size", 0) is None and model_shape[1:] != data.task.shape[1:]:
            raise UserError(
                f"dataset.size={dataset_size}, but the backbone resizes its input to {model_shape[1]} × "
                f"{model_shape[2]}. Set backbone.size to the size that the weights were trained at."
            )
        return
    if dataset_size:
        return
    current_score, *other_scores = _score_input_sizes(network, data)
    if other_scores and (not source.has_native_size or current_score <= max(other_scores)):
        reason = (
            "it is more accurate at another size" if source.has_native_size else "the files need resizing"
        )
        raise UserError(
            f"{backbone.weights} does not record its input size, and {_format_size(data)} cannot be assumed, "
            f"as {reason}. Set dataset.size to the size that it was trained at, and "
            "dataset.resize_mode=squash if training resized without keeping the aspect ratio."
        )


def _score_input_sizes(network: Network, data: RunData) -> list[float]:
    count = min(MAX_SIZE_CHECK_VALUES // int(np.prod(network.shape)), SAMPLE_SIZES[0], len(data.task.test))
    sample = data.task.test.sample_subset(count, SeedName.IMPORTED_WEIGHTS_CHECK)

    @use_evaluation_mode()
    def compute_scores() -> Arrays:
        images = torch.cat(list(sample.iterate_batches(network.device)))
        labels = torch.tensor(sample.labels, device=network.device)
        return {"scores": np.array(score_input_sizes(network, images, labels))}

    identity = ["input sizes", network.fingerprint, sample.fingerprint]
    arrays = data.storage.cache("checks", "input size", identity, [__name__, *network.code], compute_scores)
    return arrays["scores"].tolist()


def _format_size(data: RunData) -> str:
    return " × ".join(map(str, data.task.shape[1:]))
