"""The epoch of `training_ours` in torch-uncertainty, with its CIFAR-10 data module on in-memory images."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from lightning import Callback
from lightning.pytorch.callbacks import LambdaCallback
from torch import nn
from torch_uncertainty import TUTrainer
from torch_uncertainty.datamodules import CIFAR10DataModule
from torch_uncertainty.routines import ClassificationRoutine
from torchvision.datasets import CIFAR10

from benchmarks.inputs import (
    CLASS_COUNT,
    count_convolution_weights,
    create_resnet,
    load_pixels,
    to_sequential,
)
from benchmarks.jobs.methods_peer import QUIET_OPTIONS
from benchmarks.jobs.startup import PEER_PROGRAM, run_python
from benchmarks.jobs.training_variants import VARIANTS
from benchmarks.trial import WORKER_COUNT, Answer, Trial
from uq_bench.data.module import ImageDataModule
from uq_bench.data.sources.cifar import Cifar10
from uq_bench.data.sources.source import Storage
from uq_bench.training.hardware import Hardware

TIMED_EPOCH_COUNT = 2


class InMemoryCifar10(CIFAR10):
    def __init__(self, trial: Trial, count: int, transform: Any) -> None:
        self.data, self.targets = load_pixels(trial, "cifar10-train", count)
        self.transform, self.target_transform = transform, None


class InMemoryDataModule(CIFAR10DataModule):
    def __init__(self, trial: Trial, count: int, batch: int) -> None:
        # On a CPU, a loader process would exceed the thread limit of the comparison.
        workers = WORKER_COUNT if trial.device == "cuda" else 0
        super().__init__(trial.directory, batch, num_workers=workers, persistent_workers=workers > 0)
        self.train = self.val = InMemoryCifar10(trial, count, self.train_transform)

    def prepare_data(self) -> None:
        """Skip the download."""

    def setup(self, stage: str | None = None) -> None:
        """Skip reading the official files."""


class LossRecorder(Callback):
    def __init__(self) -> None:
        self.values: list[torch.Tensor] = []

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, *_: Any) -> None:
        self.values.append(outputs["loss"])


def time_training(
    trial: Trial, steps: int, tuned: bool, batch: int = 128, variant: str = "vanilla", lr: float = 0.1
) -> Answer:
    """Time one epoch of `VARIANTS[variant]`."""
    for name, count in {"warm-up": batch, "timed": steps * batch}.items():
        routine = _create_routine(trial, "resnet20", tuned, variant, lr)
        data, losses = InMemoryDataModule(trial, count, batch), LossRecorder()
        weight_count = count_convolution_weights(routine)
        with trial.measure_time(weight=name == "timed"):
            _create_trainer(trial, tuned, 1, losses).fit(routine, datamodule=data)
            if routine.needs_epoch_update:  # the routine does this only before a validation
                routine.model.to(memory_format=torch.contiguous_format).update_wrapper(1)
    return {"loss": torch.stack(losses.values).mean().item(), "convolution weights": weight_count}


def time_runs(trial: Trial, epochs: int, backbone: str, run_count: int) -> None:
    """Extrapolate `run_count` tuned runs from the imports, the first epoch and `TIMED_EPOCH_COUNT` more."""
    image_count = len(ImageDataModule(Cifar10("cifar10", Storage(trial.inputs / "data"))).train)
    data = InMemoryDataModule(trial, image_count, 128)
    with ExitStack() as timer:

        def switch_timer(trainer: Any, _: Any) -> None:
            if trainer.current_epoch == 1:
                timer.close()
                timer.enter_context(
                    trial.measure_time("epochs", run_count * (epochs - 1) / TIMED_EPOCH_COUNT)
                )

        timer.enter_context(trial.measure_time("start", run_count))
        run_python(trial, "-c", PEER_PROGRAM, "--help", check=True)
        callback = LambdaCallback(on_train_epoch_start=switch_timer)
        trainer = _create_trainer(trial, True, 1 + TIMED_EPOCH_COUNT, callback)
        trainer.fit(_create_routine(trial, backbone, True), datamodule=data)


def _create_routine(
    trial: Trial, backbone: str, tuned: bool, name: str = "vanilla", lr: float = 0.1
) -> ClassificationRoutine:
    """`tuned` enables channels-last weights and a fused optimiser."""
    variant = VARIANTS[name]
    model = to_sequential(create_resnet(backbone))
    # SWAG allocates its moments in the format of the weights, and cannot update them in channels-last.
    model = variant.transform_model(model.to(memory_format=torch.contiguous_format))
    model.to(trial.device, memory_format=torch.channels_last if tuned else torch.contiguous_format)
    create_optimizer = variant.create_optimizer or partial(torch.optim.SGD, momentum=0.9, fused=tuned or None)
    options = {"loss": nn.CrossEntropyLoss(), **variant.routine_options}
    optimizer = create_optimizer(model.parameters(), lr, weight_decay=1e-4)
    return ClassificationRoutine(model, CLASS_COUNT, optim_recipe=optimizer, **options)


def _create_trainer(trial: Trial, tuned: bool, epochs: int, callback: Callback) -> TUTrainer:
    """`tuned` enables our precision and cuDNN's autotuner."""
    precision = Hardware(trial.device).training_precision if tuned else "32-true"
    options = {"max_epochs": epochs, "limit_val_batches": 0, "callbacks": [callback], **QUIET_OPTIONS}
    return TUTrainer(trial.device, devices=1, precision=precision, benchmark=tuned, **options)
