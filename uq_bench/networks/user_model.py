"""Adapts a user's model to `Network`. Inputs are not normalised, and its last linear layer is the head."""

from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from uq_bench.core.counter import PassCounter
from uq_bench.core.errors import UserError
from uq_bench.networks.dropout_modes import DropoutMode
from uq_bench.networks.model_checks import compute_logits, reshape_logits, validate_copy, validate_outputs
from uq_bench.networks.model_copy import copy_model
from uq_bench.networks.network import Network

Models = nn.Module | Sequence[nn.Module]
NO_HEAD = "."
"""The head name, invalid for any submodule, under which the model's logits serve as its features."""


class MissingHeadError(UserError):
    """The model's logits are not the output of a plain `nn.Linear`."""


class LayerCall(NamedTuple):
    name: str
    inputs: Tensor
    output: Tensor


class UserModelAdapter(Network):
    """Exposes a user's model as a `Network`.

    Args:
        model: A copy from `copy_frozen_model`, as the adapter adds hooks and changes its device.
        head_name: The name of the `nn.Linear` that computes the logits, or `NO_HEAD`.
        example: A batch with the shape and dtype of the inputs, if they are known.
        dropout: The rate of dropout on the features.
        has_eval_dropout: The result of `validate_outputs`. If None, the first batch is validated.
    """

    def __init__(
        self,
        model: nn.Module,
        head_name: str,
        class_count: int,
        example: Tensor | None = None,
        dropout: float = 0.0,
        has_eval_dropout: bool | None = None,
    ) -> None:
        nn.Module.__init__(self)  # Network.__init__ would add a normalisation and a head
        self.backbone, self.head_name, self._example = model, head_name, example
        self.class_count, self.has_eval_dropout = class_count, has_eval_dropout
        self.dropout, self.pass_counter = nn.Dropout(dropout), PassCounter()
        self.training = False

    @property
    def head(self) -> Any:  # type: ignore[override]
        return nn.Identity() if self.head_name == NO_HEAD else self.backbone.get_submodule(self.head_name)

    @property
    def output_layer(self) -> nn.Linear | None:
        return None if self.head_name == NO_HEAD else self.head

    def compute_output_inputs(self, features: Tensor) -> Tensor:
        return features

    @property
    def device(self) -> torch.device:
        return get_device(self.backbone)

    @property
    def has_input_shape(self) -> bool:
        return self._example is not None

    def create_dummy_input(self, count: int) -> Tensor:
        if self._example is None:
            raise UserError("The model's input shape is unknown. Pass a loader to fit as val=.")
        return self._example.new_zeros(count, *self._example.shape[1:], device=self.device)

    def validate_once(self, images: Tensor) -> None:
        if self.has_eval_dropout is None:
            self.has_eval_dropout = validate_outputs(self.backbone, images[:2])[1]

    def extract_features(self, images: Tensor) -> Tensor:
        if self.head_name == NO_HEAD:
            return self(images)
        features = self._run_head(images).inputs.reshape(images.shape[0], self.head.in_features)
        return features.to(self.head.weight.dtype, copy=True)  # autocast in forward lowers the precision

    def forward(self, images: Tensor) -> Tensor:
        if self.head_name != NO_HEAD:
            logits = self._run_head(images).output.reshape(images.shape[0], self.head.out_features)
            return logits.to(self.head.weight.dtype)
        logits = self._run_model([], images)[0]
        if torch.compiler.is_exporting():
            logits = logits.reshape(images.shape[0], -1)
        elif max((logits := reshape_logits(logits, len(images))).shape[1], 2) != self.class_count:
            raise UserError(
                f"The model returns {logits.shape[1]} logits, but {self.class_count} classes were expected. "
                "Pass a loader to fit as val=, or the class names as classes=."
            )
        return logits.to(torch.promote_types(logits.dtype, torch.float32))

    def _run_head(self, images: Tensor) -> LayerCall:
        """Return the head's call. Validate every batch: a later clamp or ReLU may affect only some inputs."""
        logits, calls = self._run_model([self.head_name], images)
        if torch.compiler.is_exporting():
            return calls[-1]
        hint = " If another layer computes them, pass a loader to fit as val= to detect that layer."
        return _find_head_call(logits, calls, len(images), hint if self._example is None else "")

    def _run_model(self, layer_names: Sequence[str], images: Tensor) -> tuple[Tensor, list[LayerCall]]:
        """Run the model. Disable dropout that ignores eval mode, unless a sampler set `self.training`."""
        if not self.training:
            self.validate_once(images)
        if not torch.compiler.is_exporting():
            self.pass_counter.add(len(images))
        with DropoutMode() if self.has_eval_dropout and not self.training else nullcontext():
            return _record_calls(self.backbone, layer_names, images)


def to_model_list(model: Models) -> list[nn.Module]:
    """Return `model`, which is one model or a sequence of models, as a non-empty list."""
    models: list[Any] = list(model) if isinstance(model, list | tuple) else [model]
    if not models:
        raise UserError("The list of models is empty.")
    return models


def get_device(model: nn.Module) -> torch.device:
    return next((tensor.device for tensor in chain(model.parameters(), model.buffers())), torch.device("cpu"))


def get_label_names(model: nn.Module) -> list[str] | None:
    """Return the `config.id2label` of a transformers model, unless it has placeholders or duplicates."""
    id2label = getattr(getattr(model, "config", None), "id2label", None)
    if not isinstance(id2label, dict):
        return None
    names = [str(id2label[index]) for index in sorted(id2label)]
    return names if len(set(names)) == len(names) > 1 and names[0] != "LABEL_0" else None


def list_weight_layers(model: nn.Module) -> list[Any]:
    """Return the linear and convolutional layers in registration order."""
    layer_types = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
    return [layer for layer in model.modules() if isinstance(layer, layer_types)]


def copy_frozen_model(model: nn.Module, examples: Tensor | None = None) -> nn.Module:
    """Return a frozen copy of `model` in eval mode, which shares no state with the original.

    The copy must reproduce the output of `model` on `examples`.
    """
    if not isinstance(model, nn.Module):
        raise UserError(f"The model must be a torch.nn.Module, not a {type(model).__name__}.")
    model = getattr(model, "_orig_mod", model)  # the state_dict keys omit an outer torch.compile wrapper
    frozen_model = copy_model(model)
    for layer in list_weight_layers(frozen_model)[-1:]:
        if layer.weight.dtype not in (torch.float32, torch.float64):
            raise UserError(f"{layer.weight.dtype} is too imprecise for calibration. Pass model.float().")
    if examples is not None:
        validate_copy(model, frozen_model, examples.to(get_device(frozen_model)))
    frozen_model.eval()
    for name, module in frozen_model.named_modules():
        module.training = False  # an overridden train() may skip some layers
        if isinstance(module, nn.modules.batchnorm._BatchNorm) and module.running_mean is None:
            raise UserError(
                f"The BatchNorm layer '{name}' has no running statistics, so an image's prediction would "
                "depend on its batch. Train it with track_running_stats=True."
            )
    return frozen_model


def find_head(model: nn.Module, examples: Tensor | None) -> str:
    """Return the name of the `nn.Linear` whose output is the logits.

    Without `examples`, return the last registered one, which `UserModelAdapter` validates on every batch.
    """
    layers = {name: module for name, module in model.named_modules() if isinstance(module, nn.Linear)}
    if not layers:
        raise MissingHeadError(
            f"The logits must come from an nn.Linear, and this {type(model).__name__} has none."
        )
    if examples is None:
        return [*layers][-1]
    with DropoutMode():
        name, inputs, output = _find_head_call(*_record_calls(model, [*layers], examples), len(examples))
    head = layers[name]
    expected = F.linear(inputs.to(head.weight.dtype), head.weight, head.bias)
    tolerance = max(1e-4, 4 * torch.finfo(output.dtype).eps * float(expected.nan_to_num().abs().max()))
    if expected.shape != output.shape or not torch.allclose(
        expected, output.to(expected.dtype), 1e-4, tolerance, equal_nan=True
    ):
        raise MissingHeadError(
            f"The last layer '{name}' does more than weight · features + bias. Fold that into its weights."
        )
    return name


def _record_calls(
    model: nn.Module, layer_names: Sequence[str], images: Tensor
) -> tuple[Tensor, list[LayerCall]]:
    calls: list[LayerCall] = []

    def record_call(name: str, module: nn.Module, args: tuple, kwargs: dict, output: Tensor) -> Tensor:
        calls.append(LayerCall(name, (*args, *kwargs.values())[0], output))
        return output.clone()  # later operations may be in-place

    with ExitStack() as hooks:
        for name in layer_names:
            layer = model.get_submodule(name)
            hooks.enter_context(layer.register_forward_hook(partial(record_call, name), with_kwargs=True))
        return compute_logits(model, images), calls


def _find_head_call(
    logits: Tensor, calls: Sequence[LayerCall], image_count: int, hint: str = ""
) -> LayerCall:
    """Return the last call whose output equals `logits`, up to a log-softmax, which keeps probabilities."""
    calls = [call for call in reversed(calls) if call.output.numel() == image_count * call.output.shape[-1]]
    for call in calls:
        if _are_values_close(logits, call.output) or (
            call.output.shape[-1] > 1 and _are_values_close(logits, call.output.log_softmax(-1))
        ):
            return call
    raise MissingHeadError(
        "The model's output is not that of an nn.Linear, with one row for each image. "
        f"Make it return the unmodified logits of its last linear layer.{hint}"
    )


def _are_values_close(actual: Tensor, expected: Tensor) -> bool:
    if actual.numel() != expected.numel():
        return False
    actual, expected = actual.flatten(), expected.flatten().to(actual.dtype)
    return torch.equal(actual, expected) or torch.allclose(actual, expected, 1e-6, 1e-6, equal_nan=True)
