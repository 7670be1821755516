"""The LightningModule that trains networks. Each of its epochs is the next epoch of every unfinished job."""

import math
import time
from collections.abc import Sequence

import numpy as np
import torch
from lightning import LightningModule
from torch import Tensor, nn
from torch.optim import Optimizer

from uq_bench.core.errors import UserError
from uq_bench.data.splits import StoredSplit
from uq_bench.training.divergence import check_divergence
from uq_bench.training.job import TrainingJob
from uq_bench.training.progress import TrainingProgress

MIN_CHECKPOINT_INTERVAL_SECONDS = 1.0
"""For each job. Shorter epochs cost less to repeat than to save."""
CUDA_STEPS_PER_CALL = 32
"""A call of `training_step` costs Lightning more than a replay costs the GPU."""
STEPS_PER_TURN = 2


class TrainingModule(LightningModule):
    """Runs the steps of `jobs`. Callbacks find the first job's network as `network`."""

    def __init__(self, jobs: Sequence[TrainingJob], precision: str) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.jobs, self.active_jobs, self.step_precision = jobs, list(jobs), precision
        self.networks = nn.ModuleList(job.network for job in jobs)
        self._resident_pixels: dict[str, Tensor | None] = {}

    @property
    def network(self) -> nn.Module:
        return self.networks[0]

    def setup(self, stage: str) -> None:
        for job in self.jobs:
            job.setup(self.trainer, self.step_precision, self._get_resident_pixels(job.task.train))
        is_stepwise = self.trainer.strategy.root_device.type != "cuda" or self.jobs[0].needs_lightning_step
        self.steps_per_call = 1 if is_stepwise else CUDA_STEPS_PER_CALL
        epochs = self.trainer.fit_loop.epoch_progress.current
        epochs.processed = epochs.completed = min(job.epoch for job in self.jobs)  # type: ignore[attr-defined]
        steps = self.trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress.total
        steps.completed = self.jobs[0].finished_step_count  # `trainer.global_step`, for callbacks

    def configure_optimizers(self) -> list[Optimizer]:
        return [job.step.optimizer for job in self.jobs]

    def train_dataloader(self) -> range:
        """The index of each call's first step: the steps gather their own batches."""
        return range(0, max(len(job.step.batches) for job in self.jobs), self.steps_per_call)

    def on_train_start(self) -> None:
        self.progress = TrainingProgress(self.jobs, self.step_precision, self.trainer.is_global_zero)
        for job in self.jobs:
            job.open_curve_logger()
        self._checkpoint_time = time.perf_counter()

    def on_train_epoch_start(self) -> None:
        # Here and not at the end of the epoch, where callbacks such as early stopping have yet to run.
        interval = MIN_CHECKPOINT_INTERVAL_SECONDS * len(self.active_jobs)
        if time.perf_counter() - self._checkpoint_time >= interval:
            for job in (job for job in self.active_jobs if job.epoch):
                job.save_checkpoint()
            self._checkpoint_time = time.perf_counter()
        self._epoch_start_time = time.perf_counter()
        for job in self.active_jobs:
            job.start_epoch()

    def training_step(self, first_index: int) -> None:
        """Issue the jobs' steps in turn, so that their streams overlap."""
        for start in range(first_index, first_index + self.steps_per_call, STEPS_PER_TURN):
            end = min(start + STEPS_PER_TURN, first_index + self.steps_per_call)
            for job in self.active_jobs:
                step_indices = range(start, min(end, job.step.count_epoch_steps(job.epoch)))
                with job.activate():
                    for step_index in step_indices:
                        self._run_step(job, step_index)
                self.progress.advance(job, len(step_indices))
        issued_count = first_index + self.steps_per_call
        if all(
            job.epoch + 1 == job.recipe.epochs and issued_count >= job.step.count_epoch_steps(job.epoch)
            for job in self.active_jobs
        ):
            self._stop_trainer()  # `max_steps` may end the last epoch early

    def on_train_epoch_end(self) -> None:
        for job in self.active_jobs:
            job.finish_epoch()
        seconds = (time.perf_counter() - self._epoch_start_time) / len(self.active_jobs)
        for job in list(self.active_jobs):
            job.seconds += seconds
            try:
                check_divergence(job)
            except UserError as error:
                job.error = error
            if job.callbacks:
                self.log_dict({name: values[-1] for name, values in job.history.items()})
            if job.error or job.epoch == job.recipe.epochs:
                self._finish_job(job)
            else:
                self.progress.report_epoch(job)
        if not self.active_jobs:
            self._stop_trainer()

    def on_train_end(self) -> None:
        for job in list(self.active_jobs):  # a callback has stopped it early
            self._finish_job(job)

    def _finish_job(self, job: TrainingJob) -> None:
        self.active_jobs.remove(job)
        job.runner.graph = None  # frees its memory pool now, not when the job's reference cycle is collected
        self.progress.finish(job)
        if not job.error:
            job.save_checkpoint(is_finished=True)
            job.curve_logger.finish()

    def _stop_trainer(self) -> None:
        self.trainer.should_stop, self.trainer.fit_loop.min_epochs = True, 0

    def _run_step(self, job: TrainingJob, step_index: int) -> None:
        if job.needs_lightning_step:
            job.step.load_pixels()
            job.step(self.manual_backward, self.optimizers() if job.callbacks else None)  # type: ignore[arg-type]
        else:
            job.runner.run_step(step_index)

    def _get_resident_pixels(self, split: StoredSplit) -> Tensor | None:
        """Return one copy on the GPU for all jobs, if it takes under a quarter of the free memory."""
        device = self.trainer.strategy.root_device
        if device.type != "cuda" or split.is_streamed:
            return None
        pixels = np.asarray(split.images.pixels)
        if split.fingerprint not in self._resident_pixels:
            fits = (
                len(split) * math.prod(split.shape) * pixels.itemsize < torch.cuda.mem_get_info(device)[0] / 4
            )
            self._resident_pixels[split.fingerprint] = (
                torch.tensor(pixels[split.rows], device=device) if fits else None
            )
        return self._resident_pixels[split.fingerprint]
