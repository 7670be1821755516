"""Runs a training step eagerly until it can be captured, and from then on replays its CUDA graph."""

import logging

import torch

from uq_bench.training.capture import CHECK_STEP_COUNT, CaptureError, capture_step
from uq_bench.training.python_state import snapshot_python_state
from uq_bench.training.step import TrainingStep

log = logging.getLogger(__name__)

WARMUP_STEP_COUNT = 3
"""Ordinary steps of the training, which also compile, autotune and allocate the optimiser's state."""


class StepRunner:
    """`title` names the network in the log. Without `can_capture`, every step is eager."""

    def __init__(self, step: TrainingStep, title: str, can_capture: bool) -> None:
        self.step, self.title, self.can_capture = step, title, can_capture
        self.graph: torch.cuda.CUDAGraph | None = None
        self._eager_step_count = self._passes_per_step = 0
        self._python_state: dict[str, object] = {}

    def run_step(self, step_index: int) -> None:
        """Run the step with this index in its epoch."""
        self.step.load_pixels()
        has_room = step_index + CHECK_STEP_COUNT <= len(self.step.batches)
        if self.can_capture and self._eager_step_count >= WARMUP_STEP_COUNT and has_room:
            self._try_capture()
        counter = self.step.network.pass_counter
        if self.graph:
            self.graph.replay()
            counter.count += self._passes_per_step
            return
        # Compare the state across the last warm-up step only, as the earlier ones may fill caches.
        if self.can_capture and self._eager_step_count == WARMUP_STEP_COUNT - 1:
            self._python_state = self._snapshot_python_state()
        count_before = counter.count
        self.step()
        self._passes_per_step = counter.count - count_before
        self._eager_step_count += 1

    def _try_capture(self) -> None:
        counter, state = self.step.network.pass_counter, self._snapshot_python_state()
        self.can_capture, count_before = False, counter.count
        try:
            if changed := [name for name, value in state.items() if value != self._python_state.get(name)]:
                raise CaptureError(f"a step changes the Python state {changed[0]}")
            self.graph = capture_step(self.step)
        except CaptureError as error:
            log.info("    %s trains without a CUDA graph: %s", self.title, error)
        counter.count = count_before

    def _snapshot_python_state(self) -> dict[str, object]:
        return snapshot_python_state(self.step.get_stateful_objects(), self.step.device)
