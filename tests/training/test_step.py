"""The step reads no tensor on the host, as a CUDA graph requires. A fake tensor has no value to read."""

import copy

import pytest
import torch
from torch._subclasses.fake_tensor import DataDependentOutputException, FakeCopyMode, FakeTensorMode

from uq_bench.config.sweep import SweepSpec
from uq_bench.core.groups import list_group_options
from uq_bench.data.loaders import ShuffledBatches
from uq_bench.pipeline.context import RunContext
from uq_bench.training.objectives.objective import Objective, TrainingContext
from uq_bench.training.step import TrainingStep

SETTINGS = [
    *(f"method={name}" for name in list_group_options("method")),
    *(f"objective={name}" for name in list_group_options("objective")),
    *(f"recipe={name}" for name in list_group_options("recipe")),
    "method=fvvc method.head.class_means=orthogonal",
    "method=mc_dropout method.channel_dropout=true backbone=lenet",
    "method=vbll method.head.covariance=dense",
    "method=sngp backbone=lenet trainer.precision=bf16",
    "backbone=resnet20 dataset.padding=1 dataset.flip=true trainer.precision=bf16",
    "dataset.classes=[3,8]",
    "+trainer.accumulate_grad_batches=2 +trainer.gradient_clip_val=1 +trainer.max_steps=2",
    "+trainer.gradient_clip_val=0.1 +trainer.gradient_clip_algorithm=value",
]
REQUIRED_SETTINGS = {"objective=oe": "objective.outliers=noise", "objective=acet": "objective.steps=2"}


def create_step(cli, settings):
    [run_spec] = SweepSpec(cli.build_arguments("trainer.accelerator=cpu", *settings.split())).run_specs
    member = RunContext(run_spec).create_member(0)
    job = member.create_training_job(cli.directory, member.create_network())
    context = TrainingContext(job.network, len(job.task.train), torch.zeros(()), job.outliers)
    batches = ShuffledBatches(job.task.train, 16, job.augmentation, job.seed)
    pixels = torch.tensor(job.task.train.images.pixels[job.task.train.rows])
    step = TrainingStep(
        context, job.objective, job.recipe, batches, member.hardware.training_precision, pixels
    )
    step.start_epoch(0)
    return step


def run_step_on_fake_tensors(cli, settings):
    step = create_step(cli, settings)
    step()  # allocates the optimiser's state, as the warm-up before a capture does
    step.optimizer.zero_grad()
    shared = (step.batches, step.context.outliers, step.generator, step._pixel_stream)
    mode = FakeTensorMode()
    with FakeCopyMode(mode):
        fake_step = copy.deepcopy(step, {id(value): value for value in shared})
    with mode:
        fake_step()
    return fake_step


@pytest.mark.parametrize("settings", SETTINGS)
def test_the_step_reads_no_value_on_the_host(cli, settings):
    step = run_step_on_fake_tensors(cli, f"{settings} {REQUIRED_SETTINGS.get(settings, '')}")
    gradients = [parameter.grad for parameter in step.network.backbone.parameters()]
    assert gradients and all(isinstance(gradient, torch._subclasses.FakeTensor) for gradient in gradients)


def test_a_planted_host_read_is_detected(cli, monkeypatch):
    compute_loss = Objective.compute_loss
    monkeypatch.setattr(
        Objective, "compute_loss", lambda *args: compute_loss(*args) * args[3].progress.item()
    )
    with pytest.raises(DataDependentOutputException):
        run_step_on_fake_tensors(cli, "")


def test_an_overflow_in_the_first_float16_step_leaves_zero_momentum(cli):
    step = create_step(cli, "trainer.precision=16-mixed")
    step(lambda loss: (loss * torch.inf).backward())
    assert step.optimizer.state and not any(s["momentum_buffer"].any() for s in step.optimizer.state.values())
    step()
    assert all(parameter.isfinite().all() for parameter in step.network.parameters())
