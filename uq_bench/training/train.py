"""Trains networks to the end, from the start or from their last checkpoints."""

import signal
from collections.abc import Sequence
from contextlib import ExitStack

import torch
from lightning import Trainer
from lightning.pytorch.utilities.exceptions import SIGTERMException

from uq_bench.training.compilation import RECOMPILE_LIMIT
from uq_bench.training.hardware import Hardware, ignore_lightning_warnings
from uq_bench.training.job import TrainingJob
from uq_bench.training.module import TrainingModule


@ignore_lightning_warnings()
def train_networks(jobs: Sequence[TrainingJob], hardware: Hardware) -> None:
    """Leave each job with a finished checkpoint in its directory, or with its `error` set."""
    with ExitStack() as stack:
        # `Trainer(deterministic=...)` sets a global flag, which would apply to evaluation and to later runs.
        stack.callback(
            torch.use_deterministic_algorithms,
            torch.are_deterministic_algorithms_enabled(),
            warn_only=torch.is_deterministic_algorithms_warn_only_enabled(),
        )
        for job in jobs:
            stack.callback(job.curve_logger.close)
        trainer = hardware.create_trainer(
            max_epochs=max(job.recipe.epochs for job in jobs),
            benchmark=not hardware.trainer_arguments.get("deterministic"),
            callbacks=[callback for job in jobs for callback in job.callbacks],
        )
        _fit_module(trainer, TrainingModule(jobs, hardware.training_precision))


def _fit_module(trainer: Trainer, module: TrainingModule) -> None:
    sigint_handler = signal.getsignal(signal.SIGINT)
    try:
        # A block that cannot be compiled, as on a machine with no C compiler, runs eagerly with a warning.
        with torch._dynamo.config.patch(recompile_limit=RECOMPILE_LIMIT, suppress_errors=True):
            trainer.fit(module)
    except SIGTERMException:
        raise SystemExit(128 + signal.SIGTERM) from None  # Lightning would exit with status 0
    except SystemExit as stop:
        if isinstance(stop.__context__, KeyboardInterrupt):  # Lightning has caught it, and ignores the next
            signal.signal(signal.SIGINT, sigint_handler)
            raise KeyboardInterrupt from None
        raise
