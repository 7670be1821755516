"""Checks on one batch that a copy of a user's model is a deterministic function of each image alone."""

import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook

from uq_bench.core.errors import UserError
from uq_bench.networks.dropout_modes import DropoutMode
from uq_bench.networks.execution import (
    are_outputs_close,
    disable_compilation,
    preserve_state,
    use_seed,
    use_training_flag,
)


def compute_logits(model: nn.Module, images: Tensor) -> Tensor:
    with disable_compilation():
        output = model(images.clone())  # the model may modify its input in place
    logits = output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", output)
    if not isinstance(logits, Tensor):
        raise UserError(
            f"The model returns a {type(output).__name__}. Wrap it in a module that returns only the logits."
        )
    return logits


class InspectionMode(DropoutMode):
    """Rejects operators that use state outside the frozen copy, and records activations and precision."""

    def __init__(self) -> None:
        super().__init__()
        self.epsilon = 0.0
        self.last_activations: dict[str, Tensor] = {}

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if any(
            isinstance(value, nn.Parameter) and value.requires_grad for value in (*args, *kwargs.values())
        ):
            raise UserError(
                "A copy of the model still uses the original's parameters, such as through a global "
                "variable. Make forward reach every layer through self."
            )
        output = super().__torch_function__(function, types, args, kwargs)
        if isinstance(output, Tensor) and output.is_floating_point():
            self.epsilon = max(self.epsilon, torch.finfo(output.dtype).eps)
            if (name := getattr(function, "__name__", "").rstrip("_")) in ("softmax", "sigmoid"):
                self.last_activations[name] = output
        return output


def validate_copy(original: nn.Module, model_copy: nn.Module, examples: Tensor) -> None:
    """Require that `model_copy` gives the output of `original`, and leave both unchanged."""
    outputs = []
    with (
        preserve_state(original, include_parameters=True),
        use_training_flag([*original.modules(), *model_copy.modules()], False),
    ):
        for model in (model_copy, original):
            with use_seed(0, examples.device), preserve_state(model, include_parameters=False):
                outputs.append(compute_logits(model, examples))
    if not are_outputs_close(outputs[0], outputs[1]):
        raise UserError(
            "A copy of the model gives a different output from the model in eval mode. Check its "
            "__deepcopy__ and __getstate__, and any random number generator or global state in forward."
        )


def validate_outputs(model: nn.Module, examples: Tensor) -> tuple[Tensor, bool]:
    """Require reproducible, batch-independent logits. Return them, and whether eval mode has dropout."""

    def compute_rows(images: Tensor, seed: int) -> Tensor:
        with (
            use_seed(seed, images.device),
            warnings.catch_warnings(),
            register_module_forward_pre_hook(_reject_train_mode_batch_norm),
            mode,
        ):
            warnings.filterwarnings("ignore", r"Using `torch\.compile\(module\)` when there are global hooks")
            logits = compute_logits(model, images)
        return reshape_logits(logits, len(images))

    mode = InspectionMode()
    logits = compute_rows(examples, 0)
    _validate_no_activation(logits, mode.last_activations)
    if not are_outputs_close(compute_rows(examples, 1), logits, mode.epsilon):
        raise UserError(
            "In eval mode the model gives different outputs for the same images: forward draws random "
            "numbers or updates state. Do that only if self.training is true."
        )
    repeated_logits = compute_rows(examples[-1:].expand_as(examples).contiguous(), 0)
    if not are_outputs_close(repeated_logits, logits[-1:].expand_as(logits), mode.epsilon):
        raise UserError(
            "The model's output for an image depends on the other images in its batch, or on their order. "
            "Check batch_first in attention and recurrent layers, and any reduction over axis 0."
        )
    return logits, bool(mode.calls)


def reshape_logits(logits: Tensor, image_count: int) -> Tensor:
    """Return images × logits. Axes of size 1 may be missing or additional."""
    sizes = [size for size in logits.shape if size != 1]
    if (image_count != 1 and sizes[:1] != [image_count]) or len(sizes) > 1 + (image_count != 1):
        raise UserError(
            f"The model must return one row of logits for each image, but it returns the shape "
            f"{tuple(logits.shape)} for {image_count} images."
        )
    if not logits.is_floating_point():
        raise UserError(f"The model must return floating-point logits, not {logits.dtype}.")
    return logits.reshape(image_count, -1)


def _reject_train_mode_batch_norm(module: nn.Module, inputs: object) -> None:
    """Raise before a layer outside the copy updates its running statistics."""
    if isinstance(module, nn.modules.batchnorm._BatchNorm) and module.training:
        raise UserError(
            "The model calls a BatchNorm layer that stays in train mode after eval(), so a prediction would "
            "depend on its batch. Register the layer as a submodule, and call it through self."
        )


def _validate_no_activation(logits: Tensor, activations: Mapping[str, Tensor]) -> None:
    names = [name for name, output in activations.items() if torch.equal(output.flatten(), logits.flatten())]
    if "softmax" in activations and (logits >= 0).all() and ((logits.sum(1) - 1).abs() < 1e-5).all():
        names.append("softmax")  # such as a mean of softmax outputs
    if names:
        raise UserError(f"The model ends in a {names[0]}. Remove it, so that the model returns logits.")
