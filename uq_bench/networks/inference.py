"""Inference in IEEE float32, in chunks of images that fit the processor's cache."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch import Tensor

from uq_bench.core.errors import UserError

CPU_CHUNK_VALUES = 64 * 3 * 32 * 32
GPU_CHUNK_VALUES = 64 * 3 * 224 * 224
_BACKENDS: Any = torch.backends  # its stubs lack the operators
PRECISION_OPERATORS = (
    *(_BACKENDS.cudnn.conv, _BACKENDS.cudnn.rnn, _BACKENDS.cuda.matmul),
    *(_BACKENDS.mkldnn.conv, _BACKENDS.mkldnn.rnn, _BACKENDS.mkldnn.matmul),
)


def split_into_chunks(images: Tensor, size_factor: float = 1.0) -> tuple[Tensor, ...]:
    """Split `images` into chunks of at least 8 rows, at `size_factor` times the device's chunk size."""
    max_value_count = int(size_factor * (CPU_CHUNK_VALUES if images.is_cpu else GPU_CHUNK_VALUES))
    return images.split(max(max_value_count // max(math.prod(images.shape[1:]), 1), 8))


def apply_in_chunks(function: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
    """Apply `function` to each chunk of `images`, and concatenate the outputs."""
    return torch.cat(list(map_chunks(function, images)))


def map_chunks[T](function: Callable[[Tensor], T], images: Tensor, size_factor: float = 1.0) -> Iterator[T]:
    """Yield `function` of each chunk, in order. A chunk that exceeds the GPU's memory is halved."""
    pending = list(reversed(split_into_chunks(images, size_factor)))
    while pending:
        chunk = pending.pop()
        try:
            yield function(chunk)
        except torch.OutOfMemoryError:
            if len(chunk) <= 1:
                raise UserError(
                    "Evaluating one image exceeds the GPU's memory. Free the GPU, or use the CPU "
                    "(trainer.accelerator=cpu)."
                ) from None
            pending += reversed(chunk.chunk(2))


@contextmanager
def use_evaluation_mode() -> Iterator[None]:
    """Run without gradients, deterministically and in IEEE float32.

    CUDA convolutions round to TF32 by default, which changes calibration and OOD metrics.
    """
    cudnn = torch.backends.cudnn
    with (
        ExitStack() as stack,
        torch.inference_mode(False),  # Lightning predicts in it, and all-layer Laplace needs gradients
        torch.no_grad(),
        torch.autocast("cpu", enabled=False),
        torch.autocast("cuda", enabled=False),
    ):
        for name, value in {"deterministic": True, "benchmark": False}.items():
            stack.callback(setattr, cudnn, name, getattr(cudnn, name))
            setattr(cudnn, name, value)
        # A model may read the global flags, which raises unless they agree with those of the operators.
        with suppress(RuntimeError):  # the caller has set inconsistent flags
            if cudnn.allow_tf32:
                stack.callback(setattr, cudnn, "allow_tf32", True)
                cudnn.allow_tf32 = False
        with suppress(RuntimeError):
            if (precision := torch.get_float32_matmul_precision()) != "highest":
                stack.callback(torch.set_float32_matmul_precision, precision)
                torch.set_float32_matmul_precision("highest")
        for operator in PRECISION_OPERATORS:
            if operator.fp32_precision not in ("ieee", "none"):
                stack.callback(restore_precision, operator, operator.fp32_precision)
                operator.fp32_precision = "ieee"
        yield


def restore_precision(operator: Any, precision: str) -> None:
    """Leave `operator` inheriting from its backend if that gives `precision`, and otherwise set it."""
    operator.fp32_precision = "none"
    if operator.fp32_precision != precision:
        operator.fp32_precision = precision
