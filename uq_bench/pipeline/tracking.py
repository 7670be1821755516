"""Sends curves to the configured logger while a network trains, and results when a run has finished."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from uq_bench.config.run import RunSpec
from uq_bench.pipeline.networks import Member
from uq_bench.records.run import RunRecord
from uq_bench.report.tracking.arguments import create_init_arguments, describe_run
from uq_bench.report.tracking.metrics import (
    EPOCH,
    format_epoch_metrics,
    get_epoch_metrics,
    get_summary_metrics,
)
from uq_bench.report.tracking.send import CurveStream, log_stream_failure, run_upload
from uq_bench.training.curve_logger import CurveLogger

TENSORBOARD_DIRECTORY = "tensorboard"
EVENT_FILE_SUFFIX = ".uq_bench"


class WandbCurveLogger(CurveLogger):
    """One wandb run for one network. `arguments` are those of `wandb.init`."""

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        self.arguments = arguments
        self.stream: CurveStream | None = None

    def open(self) -> None:
        try:
            self.stream = CurveStream(self.arguments)
        except OSError as error:
            log_stream_failure(str(error))

    def log_epoch(self, epoch: int, values: Mapping[str, float]) -> None:
        if self.stream:
            self.stream.send_message(format_epoch_metrics(epoch, values))

    def finish(self) -> None:
        if self.stream:
            self.stream.finish(0)

    def close(self) -> None:
        if self.stream:
            self.stream.close()


class TensorBoardCurveLogger(CurveLogger):
    """One event file in `directory`, which replaces those of earlier attempts."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.writer: Any = None

    def open(self) -> None:
        from torch.utils.tensorboard import SummaryWriter  # tensorboard is an extra

        _remove_event_files(self.directory)
        self.writer = SummaryWriter(str(self.directory), filename_suffix=EVENT_FILE_SUFFIX)

    def log_epoch(self, epoch: int, values: Mapping[str, float]) -> None:
        self.write_scalars(format_epoch_metrics(epoch, values))

    def write_scalars(self, row: Mapping[str, float]) -> None:
        """Write `row` at the step `row[EPOCH]`, or 0 if it has no epoch."""
        for key in (key for key in row if key != EPOCH):
            self.writer.add_scalar(key, row[key], row.get(EPOCH, 0))
        self.writer.flush()

    def close(self) -> None:
        if self.writer:
            self.writer.close()


def create_curve_logger(run_spec: RunSpec, member: Member, resume_directory: Path) -> CurveLogger:
    """Return the unopened logger of the training whose checkpoints are in `resume_directory`."""
    if run_spec.config.logger.kind == "tensorboard":
        return TensorBoardCurveLogger(run_spec.directory / TENSORBOARD_DIRECTORY / f"member_{member.index}")
    if run_spec.config.logger.kind == "wandb":
        run = run_spec.create_record()
        title = " ".join(filter(None, (run.cell.method, run.cell.variant, f"({member.title})")))
        config = describe_run(run, f"training: {title}")
        return WandbCurveLogger(
            create_init_arguments(run, run_spec.directory, "training", resume_directory.stem, config, title)
        )
    return CurveLogger()


def log_finished_run(run: RunRecord, run_spec: RunSpec) -> None:
    """Log the results of `run`, whose files are complete, and the mean curves of its networks."""
    if run_spec.config.logger.kind == "wandb":
        run_upload("run", run_spec.directory)
    elif run_spec.config.logger.kind == "tensorboard":
        logger = TensorBoardCurveLogger(run_spec.directory / TENSORBOARD_DIRECTORY)
        logger.open()
        for row in (*get_epoch_metrics(run), get_summary_metrics(run)):
            logger.write_scalars(row)
        logger.close()


def _remove_event_files(directory: Path) -> None:
    for path in directory.glob(f"events.out.tfevents.*{EVENT_FILE_SUFFIX}"):
        path.unlink()
