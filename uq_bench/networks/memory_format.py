"""Selects the memory format of a backbone: channels-last, which is faster, wherever that is safe."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

MIN_CHANNEL_COUNT = 16
"""The largest channel block of oneDNN's kernels: 8 with AVX2, and 16 with AVX-512."""


def is_channels_last_safe(weight_shape: Sequence[int], stride: int | Sequence[int]) -> bool:
    """Return whether oneDNN can compute the weight gradient of this convolution in channels-last.

    With a strided 1 × 1 kernel and fewer input channels than one block, it writes past its workspace. That
    crashes the process or corrupts the gradient (https://github.com/uxlfoundation/oneDNN/issues/6035).
    """
    _, channel_count, *kernel_size = weight_shape
    max_stride = stride if isinstance(stride, int) else max(stride)
    return channel_count >= MIN_CHANNEL_COUNT or max(kernel_size) > 1 or max_stride == 1


class MemoryFormatSelector(TorchFunctionMode):
    """Sets `memory_format` from the convolutions, in modules or functional, that run inside this context."""

    memory_format = torch.channels_last

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if function in (torch.conv2d, torch.conv_transpose2d):
            self._inspect_convolution(*args, **kwargs or {})
        return function(*args, **kwargs or {})

    def _inspect_convolution(
        self, input: Tensor, weight: Tensor, bias: Any = None, stride: Any = 1, *args: Any, **kwargs: Any
    ) -> None:
        if not is_channels_last_safe(weight.shape, stride):
            self.memory_format = torch.contiguous_format
