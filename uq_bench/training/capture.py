"""Captures a training step as a CUDA graph, and checks the graph against eager steps before it is trusted."""

import gc
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.nn.utils import get_total_norm

from uq_bench.training.step import TrainingStep

CHECK_STEP_COUNT = 2
MAX_RELATIVE_ERROR = 0.05
"""Of the change that those steps make. Kernels that add atomically differ slightly between any two runs."""


class CaptureError(Exception):
    """The step must run eagerly. The message gives the reason."""


def capture_step(step: TrainingStep) -> torch.cuda.CUDAGraph:
    """Return a graph of `step`, and leave every tensor and the random state as they were.

    The step must have run on the current stream before, and have `CHECK_STEP_COUNT` steps left in its epoch.
    """
    tensors = _get_state_tensors(step)
    initial = [tensor.clone() for tensor in tensors]

    def measure_changes(run_step: Callable[[], None]) -> list[Tensor]:
        rng_state = torch.cuda.get_rng_state(step.device)
        try:
            for _ in range(CHECK_STEP_COUNT):
                run_step()
            return [now.float() - then.float() for now, then in zip(tensors, initial, strict=True)]
        finally:
            for tensor, value in zip(tensors, initial, strict=True):
                tensor.copy_(value)
            torch.cuda.set_rng_state(rng_state, step.device)

    graph = torch.cuda.CUDAGraph()
    try:
        with _forbid_synchronization():  # a capture that fails midway is harder to recover from
            expected = measure_changes(step)
        with _disable_gc(), torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
            step()
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        # An aborted step leaves the scaler at UNSCALED, and torch 2.11's generator state in capture mode.
        vars(step.scaler).get("_per_optimizer_states", {}).clear()
        generator = torch.cuda.default_generators[step.device.index]
        generator.graphsafe_set_state(generator.clone_state())
        raise CaptureError(str(error).splitlines()[0]) from error
    errors = [a - b for a, b in zip(measure_changes(graph.replay), expected, strict=True)]
    parameter_count = len(list(step.network.parameters()))
    for part in (slice(parameter_count), slice(parameter_count, None)):
        if not get_total_norm(errors[part]) <= MAX_RELATIVE_ERROR * get_total_norm(expected[part]):
            raise CaptureError("a replay differs from an eager step")
    return graph


def _get_state_tensors(step: TrainingStep) -> list[Tensor]:
    """Return all that a step changes, the parameters first."""
    holders = [*step.optimizer.state.values(), vars(step.scaler)]
    holders += [vars(owner) for owner in step.get_stateful_objects()]
    others = [value for holder in holders for value in holder.values() if isinstance(value, Tensor)]
    tensors = [*step.network.parameters(), *step.network.buffers(), step.step_index, step.curve_sums]
    # Pixels and other integer tables of an objective are constant, and may be large.
    return [tensor.detach() for tensor in tensors + [other for other in others if other.dtype != torch.uint8]]


@contextmanager
def _disable_gc() -> Iterator[None]:
    """Collecting the graph of a finished job would invalidate a capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def _forbid_synchronization() -> Iterator[None]:
    previous_mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode(previous_mode)
