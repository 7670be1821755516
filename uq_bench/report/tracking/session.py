"""Starts or resumes a wandb run. Only subprocesses import this module."""

import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import wandb

from uq_bench.report.tracking.metrics import EPOCH

FLUSH_INTERVAL_SECONDS = 2
"""Of the run's `.wandb` file, which holds an offline run."""


def start_run(arguments: Mapping[str, Any]) -> wandb.Run:
    """Call `wandb.init` with the result of `create_init_arguments`."""
    directory = Path(arguments["dir"]) / "wandb"
    directory.mkdir(parents=True, exist_ok=True)
    # wandb would stage tables outside the directory, where a sync from another machine would miss them.
    os.environ.setdefault("WANDB_DATA_DIR", str(directory / "staging"))
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    earlier_copies = list(directory.glob(f"offline-run-*-{arguments['id']}"))
    settings = wandb.Settings(
        # This process does not execute the run, so its console output and system metrics are irrelevant.
        console="off",
        x_disable_stats=True,
        x_disable_meta=True,
        disable_git=True,
        x_transaction_log_flush_interval=FLUSH_INTERVAL_SECONDS,
    )
    wandb_run = wandb.init(**arguments, resume="allow", settings=settings)
    for path in earlier_copies:  # an offline run cannot resume, so it is logged again from its first epoch
        if not path.samefile(Path(wandb_run.dir).parent):
            shutil.rmtree(path)
    return wandb_run


def log_epochs(wandb_run: wandb.Run, rows: Iterable[dict[str, float]]) -> None:
    """Log one row for each epoch from the first. wandb drops the steps that a resumed run already has."""
    wandb_run.define_metric("training/*", step_metric=EPOCH)
    for index, row in enumerate(rows):
        wandb_run.log(row, step=index, commit=True)
