"""The duration of a new process, from start to exit."""

import subprocess
import sys

from benchmarks.trial import Answer, Trial

PEER_PROGRAM = """
from torch_uncertainty.datamodules import CIFAR10DataModule
from torch_uncertainty.routines import ClassificationRoutine
from torch_uncertainty.utils import TULightningCLI

TULightningCLI(ClassificationRoutine, CIFAR10DataModule)
"""


def time_ours(trial: Trial, mistyped: bool) -> Answer:
    return _time_process(
        trial, "-m", "uq_bench", *(["download=false", "recipe.epoch=3"] if mistyped else ["--help"])
    )


def time_peer(trial: Trial, mistyped: bool) -> Answer:
    return _time_process(
        trial, "-c", PEER_PROGRAM, *(["fit", "--trainer.max_epoch_=3"] if mistyped else ["--help"])
    )


def time_python(trial: Trial, mistyped: bool) -> None:
    _time_process(trial, "-c", "")


def run_python(trial: Trial, *arguments: str, check: bool) -> int:
    """Return the exit status of a new interpreter. Its standard error goes to the worker's log."""
    command = [sys.executable, *arguments]
    return subprocess.run(command, stdout=subprocess.DEVNULL, cwd=trial.directory, check=check).returncode


def _time_process(trial: Trial, *arguments: str) -> Answer:
    with trial.measure_time():
        return {"exit status": run_python(trial, *arguments, check=False)}
