"""When a step is captured, and when it stays eager. A stub replaces the CUDA graph."""

import logging
import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from uq_bench.core.counter import PassCounter
from uq_bench.training import runner
from uq_bench.training.capture import CaptureError

CALL_COUNTS = {"forward": 0}


class Layer(nn.Module):
    def __init__(self, side_effect):
        super().__init__()
        self.side_effect, self.count, self.cache, self.history = side_effect, 0, None, []
        self.rng, self.generator = np.random.default_rng(0), torch.Generator()
        self.register_buffer("average", torch.zeros(1))


class StubStep:
    device, batches = torch.device("cpu"), range(10)

    def __init__(self, side_effect=id):
        self.layer, self.events = Layer(side_effect), []
        self.network = SimpleNamespace(pass_counter=PassCounter())

    def __call__(self):
        self.layer.side_effect(self.layer)
        self.network.pass_counter.add(16)
        self.events.append("eager")

    def load_pixels(self):
        pass

    def get_stateful_objects(self):
        return [self.layer]


@pytest.fixture
def run_epoch(monkeypatch, caplog):
    caplog.set_level(logging.INFO, runner.__name__)
    monkeypatch.setattr(
        runner, "capture_step", lambda step: SimpleNamespace(replay=lambda: step.events.append("replay"))
    )

    def run(step):
        step_runner = runner.StepRunner(step, "network", can_capture=True)
        for index in step.batches:
            step_runner.run_step(index)
        assert step.network.pass_counter.count == 16 * len(step.batches)
        return step.events

    return run


@pytest.mark.parametrize(
    "side_effect", [id, lambda layer: layer.average.add_(1), lambda layer: setattr(layer, "cache", 7)]
)
def test_a_step_without_changing_python_state_is_replayed_after_the_warm_up(run_epoch, side_effect):
    assert run_epoch(StubStep(side_effect)) == ["eager"] * 3 + ["replay"] * 7


@pytest.mark.parametrize(
    ("side_effect", "name"),
    [
        (lambda layer: setattr(layer, "count", layer.count + 1), "count"),
        (lambda layer: setattr(layer, "average", layer.average + 1), "average"),
        (lambda layer: layer.history.append(0), "history"),
        (lambda layer: layer.rng.random(), "rng"),
        (lambda _: CALL_COUNTS.update(forward=CALL_COUNTS["forward"] + 1), "CALL_COUNTS"),
        (lambda layer: torch.rand(1, generator=layer.generator), "generator"),
        (lambda _: random.random(), "random"),
        (lambda _: np.random.rand(), "numpy.random"),
    ],
)
def test_a_step_that_changes_python_state_stays_eager(run_epoch, caplog, side_effect, name):
    assert run_epoch(StubStep(side_effect)) == ["eager"] * 10
    assert name in caplog.text


def test_a_failed_capture_is_logged_once_and_the_step_stays_eager(run_epoch, monkeypatch, caplog):
    def fail_capture(step):
        raise CaptureError("a host read")

    monkeypatch.setattr(runner, "capture_step", fail_capture)
    assert run_epoch(StubStep()) == ["eager"] * 10
    assert caplog.text.count("without a CUDA graph: a host read") == 1
