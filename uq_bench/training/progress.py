"""Shows the progress of training jobs: a bar for each on a terminal, and otherwise periodic log lines."""

import logging
import time
from collections.abc import Sequence

from tqdm import tqdm

from uq_bench.core.progress import create_progress_bar
from uq_bench.training.job import TrainingJob

log = logging.getLogger(__name__)

LOG_INTERVAL_SECONDS = 30


class TrainingProgress:
    def __init__(self, jobs: Sequence[TrainingJob], precision: str, is_visible: bool) -> None:
        self.precision, self.bars = precision, {}
        self._log_times = dict.fromkeys(jobs, time.perf_counter())
        self._start_time, self._first_epochs = time.perf_counter(), {job: job.epoch for job in jobs}
        for job in jobs:
            if job.epoch:
                log.info("    %s: resuming after epoch %d", job.title, job.epoch)
            step_count = job.step_count - job.finished_step_count
            self.bars[job] = create_progress_bar(range(step_count), job.title)
            self.bars[job].disable = self.bars[job].disable or not is_visible

    def advance(self, job: TrainingJob, step_count: int) -> None:
        self.bars[job].update(step_count)

    def report_epoch(self, job: TrainingJob) -> None:
        self.bars[job].set_postfix_str(_format_status(job), refresh=False)
        now = time.perf_counter()
        if self.bars[job].disable and now - self._log_times[job] > LOG_INTERVAL_SECONDS:
            self._log_times[job] = now
            epoch_seconds = (now - self._start_time) / (job.epoch - self._first_epochs[job])
            remaining = tqdm.format_interval(epoch_seconds * (job.recipe.epochs - job.epoch))
            log.info("    %s: %s; %s left", job.title, _format_status(job), remaining)

    def finish(self, job: TrainingJob) -> None:
        self.bars[job].close()
        rate = job.finished_step_count * job.step.batches.batch_size / job.seconds
        log.info(
            "    %s: %s; %s images/s in %s", job.title, _format_status(job), f"{rate:,.0f}", self.precision
        )


def _format_status(job: TrainingJob) -> str:
    error = f", validation error {job.history['val_error'][-1]:.3f}" if "val_error" in job.history else ""
    return f"epoch {job.epoch}/{job.recipe.epochs}, loss {job.history['loss'][-1]:.3f}{error}"
