"""Torch function modes that intercept dropout, whether a module or a function call applies it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from uq_bench.core.errors import UserError

SELU_SATURATION = -1.7580993408473766
"""The value that alpha dropout assigns to dropped units before its affine correction."""

CHANNEL_ALPHA_FUNCTIONS = {F.feature_alpha_dropout, torch.feature_alpha_dropout, torch.feature_alpha_dropout_}
ALPHA_FUNCTIONS = {F.alpha_dropout, torch.alpha_dropout, torch.alpha_dropout_} | CHANNEL_ALPHA_FUNCTIONS
CHANNEL_FUNCTIONS = {F.dropout1d, F.dropout2d, F.dropout3d, torch.feature_dropout, torch.feature_dropout_}
DROPOUT_FUNCTIONS = {F.dropout, torch.dropout, torch.dropout_} | CHANNEL_FUNCTIONS | ALPHA_FUNCTIONS
RECURRENT_FUNCTIONS = {torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu}
ATTENTION_PARAMETERS = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal")
UNBATCHED_RANKS: dict[object, int] = {F.dropout1d: 2, F.dropout3d: 4}
"""At these input ranks the function treats axis 0 as the channel axis."""


@dataclass(frozen=True)
class DropoutCall:
    function: Callable[..., Any]
    rate: float
    shape: tuple[int, ...] | None
    """The shape of the input, or None if the mask is internal to a fused operator, as in `nn.LSTM`."""


class DropoutMode(TorchFunctionMode):
    """Disables every active dropout call, and records it in `calls`."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[DropoutCall] = []

    def apply_dropout(self, call: DropoutCall, values: Tensor) -> Tensor:
        self.calls.append(call)
        return values

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function in DROPOUT_FUNCTIONS:
            arguments = dict(zip(("input", "p", "train"), args, strict=False)) | kwargs
            return self._run_dropout(function, arguments)
        if function is F.scaled_dot_product_attention:
            return self._run_attention(dict(zip(ATTENTION_PARAMETERS, args, strict=False)) | kwargs)
        if function is F.multi_head_attention_forward and args[10] and kwargs["training"]:  # dropout_p
            with self:
                return torch.overrides.redispatch_function(function, types, args, kwargs)
        if function in RECURRENT_FUNCTIONS:
            index = 5 if isinstance(args[3], bool) else 6  # a packed sequence adds `batch_sizes`
            layer_count, rate, training = args[index - 1 : index + 2]
            if layer_count > 1 and rate and training:
                self.calls.append(DropoutCall(function, rate, None))
                args = (*args[:index], 0.0, *args[index + 1 :])
        return function(*args, **kwargs)

    def _run_dropout(self, function: Any, arguments: dict[str, Any]) -> Tensor:
        values, rate = arguments["input"], float(arguments["p"])
        if not rate or not arguments.get("training", arguments.get("train")):
            return values
        output = self.apply_dropout(DropoutCall(function, rate, tuple(values.shape)), values)
        is_inplace = arguments.get("inplace") or function.__name__.endswith("_")
        return values.copy_(output) if is_inplace and output is not values else output

    def _run_attention(self, arguments: dict[str, Any]) -> Tensor:
        if not (rate := arguments.pop("dropout_p", 0.0)):
            return F.scaled_dot_product_attention(**arguments)
        values = arguments["value"]
        arguments["value"] = torch.eye(values.shape[-2]).to(values).expand(*values.shape[:-1], -1)
        weights = F.scaled_dot_product_attention(**arguments)  # identity values yield the weights
        if arguments.get("enable_gqa"):
            values = values.repeat_interleave(weights.shape[-3] // values.shape[-3], dim=-3)
        return self.apply_dropout(DropoutCall(F.dropout, rate, tuple(weights.shape)), weights) @ values


class SharedMaskMode(DropoutMode):
    """Applies dropout with masks that all `batch_size` images share.

    `batch_axes` has one entry for each dropout call: its batch axis, or no axis if its input is a weight.
    """

    def __init__(
        self, batch_axes: Sequence[tuple[int, ...]], batch_size: int, generator: torch.Generator
    ) -> None:
        super().__init__()
        self.remaining_axes, self.batch_size, self.generator = iter(batch_axes), batch_size, generator

    def apply_dropout(self, call: DropoutCall, values: Tensor) -> Tensor:
        axes = next(self.remaining_axes, None)
        if axes is None or any(values.shape[axis : axis + 1] != (self.batch_size,) for axis in axes):
            raise UserError(
                "The model's dropout calls depend on the input values, so mc_dropout cannot apply the "
                "same masks to every image. Use ll_dropout."
            )
        mask_rank = values.ndim
        if call.function in CHANNEL_FUNCTIONS or call.function in CHANNEL_ALPHA_FUNCTIONS:
            mask_rank = 1 if UNBATCHED_RANKS.get(call.function) == values.ndim else 2
        shape = [1 if axis in axes or axis >= mask_rank else size for axis, size in enumerate(values.shape)]
        is_kept = torch.rand(shape, generator=self.generator) >= call.rate
        if call.rate == 1:
            return torch.zeros_like(values)
        if call.function in ALPHA_FUNCTIONS:
            scale = ((1 - call.rate) * (1 + call.rate * SELU_SATURATION**2)) ** -0.5
            masked = values.where(is_kept.to(values.device), SELU_SATURATION)
            return scale * (masked - call.rate * SELU_SATURATION)
        return values * (is_kept / (1 - call.rate)).to(values)
