"""Loads the weights of an externally trained network."""

import logging
import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import Path

import torch
from torch import Tensor, nn

from uq_bench.core.errors import UserError, format_truncated_list
from uq_bench.networks.backbones.pretrained import find_pretrained_backbone
from uq_bench.networks.checkpoint_file import Checkpoint, read_checkpoint
from uq_bench.networks.network import Network

log = logging.getLogger(__name__)

BLOCK_NUMBER = re.compile(r"(?<=\.)\d+(?=\.)")
TRAINING_STATE = re.compile(r"(^|[._])(criterion|loss|metrics?|acc|accuracy|n_averaged)([._]|$)")
LOGIT_SCALE = re.compile(r"temperature|scale")


def load_weights(
    network: Network,
    file: Path | Checkpoint,
    labels: Sequence[int] = (),
    class_count: int = 0,
    include_head: bool = True,
    by_name: bool = False,
) -> bool:
    """Load a checkpoint into `network`, and return whether it contained the input normalisation.

    Args:
        labels: The outputs of the stored head that the task uses, in the task's class order.
        class_count: The number of classes in the full dataset, or 0 if it is unknown.
        include_head: Whether to load the head as well as the backbone.
        by_name: Whether `labels` index a list of the stored head's `class_count` class names.
    """
    checkpoint = file if isinstance(file, Checkpoint) else read_checkpoint(file)
    path = checkpoint.path
    if checkpoint.other_entries:
        log.info(
            "Loading '%s' from %s. backbone.weights_key selects another entry: %s",
            *(checkpoint.entry, path, format_truncated_list(checkpoint.other_entries)),
        )
    state = {key.replace(".shortcut.", ".downsample."): value for key, value in checkpoint.state.items()}
    state = {key: value for key, value in state.items() if not _is_training_buffer(key)}
    prefix, backbone_state = _extract_state("backbone", network.backbone, state, path, include_head)
    _load_state(network.backbone, backbone_state, "backbone", path)
    normalisation = _extract_normalisation(state)
    if include_head:
        head_prefix, head_state = _extract_head_state(network, state, prefix, path)
        load_head(network, head_state, path, labels, class_count, by_name)
        _skip_external_state(state, _find_common_module(prefix, head_prefix), path)
    if normalisation:
        network.set_normalisation(*normalisation)
    return bool(normalisation)


def load_head(
    network: Network,
    state: Mapping[str, Tensor],
    source: object,
    labels: Sequence[int],
    class_count: int,
    by_name: bool = False,
) -> None:
    """Load `state` into `network.head`. `source` names it in errors; see `load_weights` for the rest."""

    def select_rows(rows: Tensor) -> Tensor:
        if by_name and (len(rows), class_count) == (1, 2):
            rows = torch.cat([torch.zeros_like(rows), rows])  # a single logit is that of the second class
        if by_name and len(rows) != class_count:
            raise UserError(
                f"The head of {source} has {len(rows)} outputs, but there are {class_count} class names. "
                "Set backbone.class_order to a list with one name for each output."
            )
        if len(rows) > class_count > 0:
            raise UserError(
                f"The head of {source} has {len(rows)} outputs, but the dataset has {class_count} classes. "
                "To evaluate a subset of the classes, list the class of every output in "
                "backbone.class_order, or provide every class directory and set dataset.classes."
            )
        rows = rows[list(labels)] if len(rows) == class_count else rows
        has_one_logit = len(rows) == 2 and network.head.out_features == 1
        return rows[1:] - rows[:1] if has_one_logit else rows  # softmax depends only on the difference

    if isinstance(network.head, nn.Linear):
        state = {name: select_rows(rows) for name, rows in state.items()}
    elif by_name and list(labels) != list(range(class_count)):
        raise UserError(
            f"The head of {source} is not linear, so its classes cannot be reordered or selected. "
            "Set dataset.classes to all of its classes, in its order."
        )
    _load_state(network.head, state, "head", source)


def merge_classifiers(classifiers: Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """Return one linear layer for the mean logits of `classifiers`.

    Its input is the concatenation of their inputs, divided by their number.
    """
    weights = [state["weight"] for state in classifiers]
    biases = [state.get("bias", weights[0].new_zeros(len(weights[0]))) for state in classifiers]
    return {"weight": torch.cat(weights, dim=1), "bias": torch.stack(biases).mean(0)}


def _extract_head_state(
    network: Network, state: dict[str, Tensor], backbone_prefix: str, path: Path
) -> tuple[str, dict[str, Tensor]]:
    """Remove the head's tensors from `state`, and return them with their prefix."""
    pretrained = find_pretrained_backbone(network)
    prefixes = [f"{backbone_prefix}{name}." for name in (pretrained.classifier_names if pretrained else ())]
    has_classifiers = bool(prefixes) and all(f"{prefix}weight" in state for prefix in prefixes)
    if has_classifiers and isinstance(network.head, nn.Linear):
        classifiers = [
            {name: state.pop(prefix + name) for name in ("weight", "bias") if prefix + name in state}
            for prefix in prefixes
        ]
        return backbone_prefix, merge_classifiers(classifiers)
    return _extract_state("head", network.head, state, path)


def _find_common_module(first_prefix: str, second_prefix: str) -> str:
    """Return the dotted name of the innermost module that contains both key prefixes."""
    pairs = zip(first_prefix.split(".")[:-1], second_prefix.split(".")[:-1], strict=False)
    return ".".join(name for name, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def _skip_external_state(state: Mapping[str, Tensor], network_name: str, path: Path) -> None:
    """Log the unused `state` outside the module `network_name`. Reject keys that may affect the logits."""

    def is_external(key: str) -> bool:
        is_sibling = bool(network_name) and not key.startswith(f"{network_name}.")
        return bool(TRAINING_STATE.search(key)) or (is_sibling and not LOGIT_SCALE.search(key))

    if unexpected := [key for key in state if not is_external(key)]:
        raise _create_mismatch_error(
            path, f"no parameter of the network matches its {format_truncated_list(unexpected)}"
        )
    if state:
        log.info("Skipping state outside the network in %s: %s", path, format_truncated_list(state, 8))


def _load_state(module: nn.Module, state: Mapping[str, Tensor], component: str, source: object) -> None:
    expected = module.state_dict()
    for name, value in state.items():
        if value.shape != expected[name].shape:
            shapes = f"{tuple(value.shape)}, not {tuple(expected[name].shape)}"
            hint = "" if component == "head" else _format_shape_hint(name)
            raise _create_mismatch_error(source, f"the {component}'s {name} has the shape {shapes}{hint}")
        if not value.isfinite().all():
            raise UserError(f"Cannot load {source}: the {component}'s {name} contains NaN or infinity.")
    module.load_state_dict(state, strict=False)


def _format_shape_hint(parameter_name: str) -> str:
    """Return a hint with the config keys that most often determine the shape of a backbone parameter."""
    if parameter_name == "conv1.weight":
        return " (for a ResNet, see backbone.width and backbone.stem)"
    return " (it may depend on the input size: dataset.size, or backbone.size for timm)"


def _extract_state(
    component: str, module: nn.Module, state: dict[str, Tensor], path: Path, must_be_unique: bool = False
) -> tuple[str, dict[str, Tensor]]:
    """Remove the tensors of `module` from `state`, and return their common key prefix and the tensors."""
    # A wrapper's only child, such as a timm model, is not named in a file that was saved from the child.
    wrapper, inner = "", module
    while [name for name, child in inner.named_children() if child.state_dict()] == ["model"]:
        wrapper, inner = f"{wrapper}model.", inner.get_submodule("model")
    names = [name.removeprefix(wrapper) for name in module.state_dict() if not _is_training_buffer(name)]
    if not names:
        return "", {}
    prefixes = [key.removesuffix(names[0]) for key in state if f".{key}".endswith(f".{names[0]}")] or [""]
    prefix = max(prefixes, key=lambda prefix: sum(prefix + name in state for name in names))
    if missing := [name for name in names if prefix + name not in state]:
        raise _create_mismatch_error(path, f"it lacks the {component}'s {format_truncated_list(missing)}")
    shapes = {key: value.shape for key, value in state.items()}
    matches = [
        candidate.removesuffix(".")
        for candidate in prefixes
        if all(shapes.get(candidate + name) == shapes[prefix + name] for name in names)
    ]
    if must_be_unique and len(matches) > 1:
        raise UserError(
            f"{path} holds several networks: {format_truncated_list(matches)}. Set backbone.weights_key to "
            "one."
        )
    module_state = {wrapper + name: state.pop(prefix + name) for name in names}
    # A deeper network of the same family contains every key of this one, with the same shapes.
    block_keys = {BLOCK_NUMBER.sub("", name) for name in names if BLOCK_NUMBER.search(name)}
    if extra_keys := [key for key in state if BLOCK_NUMBER.sub("", key.removeprefix(prefix)) in block_keys]:
        raise _create_mismatch_error(
            path, f"its {component} has more blocks, with {format_truncated_list(extra_keys)}"
        )
    return prefix, module_state


def _extract_normalisation(state: dict[str, Tensor]) -> list[list[float]]:
    """Remove and return a `mean` and a `std` with the same key prefix, or return an empty list."""
    for prefix in [key.removesuffix("mean") for key in state if f".{key}".endswith(".mean")]:
        if f"{prefix}std" in state:
            return [state.pop(prefix + name).flatten().tolist() for name in ("mean", "std")]
    return []


def _is_training_buffer(key: str) -> bool:
    return key.endswith(("num_batches_tracked", ".singular_vector", ".spectral_scale"))


def _create_mismatch_error(source: object, reason: str) -> UserError:
    return UserError(
        f"{source} does not fit this network: {reason}. Choose the backbone, dataset and method that it "
        "was trained with, or train a network."
    )
