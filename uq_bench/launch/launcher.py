"""Runs jobs on the selected Hydra launcher, and isolates a job that kills its worker process."""

import json
import logging
import os
import shutil
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobReturn
from joblib import effective_n_jobs
from omegaconf import DictConfig, OmegaConf

from uq_bench.config.arguments import quote_value
from uq_bench.config.hydra_adapter import create_launcher, get_job_error, isolate_hydra_state
from uq_bench.config.run import RunSpec
from uq_bench.config.sweep import SweepSpec
from uq_bench.core.errors import UserError
from uq_bench.core.files import write_atomically
from uq_bench.launch.nodes import run_on_first_node, train_on_local_ranks
from uq_bench.launch.processes import exit_with_parent
from uq_bench.launch.slots import acquire_slot, count_slots, list_gpus
from uq_bench.pipeline.context import SweepContext
from uq_bench.pipeline.groups import NetworkGroup, train_group
from uq_bench.pipeline.run import execute_run

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """A complete run or, if it has `networks`, their training."""

    title: str
    run_spec: RunSpec
    directory: Path
    networks: NetworkGroup = ()

    @property
    def overrides(self) -> list[str]:
        directory = quote_value(str(self.directory))
        return [*self.run_spec.overrides, f"hydra.sweep.dir={directory}", "hydra.sweep.subdir=."]

    def run_in_context(self, context: SweepContext) -> None:
        log.info("%s", self.title)
        try:
            if self.networks:
                train_group(self.networks, context)
            else:
                execute_run(self.run_spec, context)
        except (UserError, OSError) as error:
            log.error("  %s", error)
            raise


@dataclass(frozen=True)
class WorkerPool:
    """The state that the parent process passes to its joblib workers."""

    parent_pid: int
    gpus: dict[str, list[str]]
    """For each value of `trainer.accelerator`."""
    slot_directory: Path
    result_directory: Path
    """One file for each finished job. joblib discards all return values when a worker dies."""

    def run_job(self, job: Job, index: int) -> None:
        trainer = job.run_spec.config.trainer
        try:
            if self.parent_pid != os.getpid():
                exit_with_parent(self.parent_pid)
                acquire_slot(self.slot_directory, trainer, self.gpus[trainer.accelerator])
            job.run_in_context(SweepContext(train_on_ranks=train_on_local_ranks))
        except Exception as error:
            self._write_result(index, _format_cause(error))
            raise
        self._write_result(index, None)

    def read_results(self) -> dict[int, str | None]:
        return {int(path.name): json.loads(path.read_text()) for path in self.result_directory.glob("[0-9]*")}

    def _write_result(self, index: int, cause: str | None) -> None:
        with write_atomically(self.result_directory / str(index)) as path:
            path.write_text(json.dumps(cause))


class Launcher:
    """Validates a sweep's `hydra.launcher` settings and runs jobs with that plugin."""

    def __init__(self, sweep_spec: SweepSpec) -> None:
        self.sweep_spec, self.settings = sweep_spec, sweep_spec.hydra_config.hydra.launcher
        self.plugin_name = self.settings._target_.rpartition(".")[2].removesuffix("Launcher")
        trainer = sweep_spec.run_specs[0].config.trainer
        OmegaConf.register_new_resolver("slots", lambda: count_slots(trainer), replace=True)
        if {run_spec.config.trainer.num_nodes for run_spec in sweep_spec.run_specs} != {trainer.num_nodes}:
            raise UserError("trainer.num_nodes cannot be swept. Run one sweep for each value.")
        if self.plugin_name == "Joblib" and trainer.num_nodes > 1:
            raise UserError("This launcher uses one node. Set trainer.num_nodes=1, or hydra/launcher=slurm.")
        if self.plugin_name == "Slurm":
            if not shutil.which("sbatch"):
                raise UserError("sbatch is not on PATH. Use hydra/launcher=slurm on a login node.")
            self.settings.name = f"{self.settings.name}-{sweep_spec.id}"

    @property
    def is_parallel(self) -> bool:
        return self.plugin_name != "Basic"

    @property
    def worker_count(self) -> int:
        """The number of jobs that are known to run at once."""
        return effective_n_jobs(self.settings.n_jobs) if self.plugin_name == "Joblib" else 1

    @property
    def requests_gpus(self) -> bool:
        """Whether Slurm jobs train on GPUs, which the submitting node may lack."""
        keys = ("gpus_per_node", "gpus_per_task", "gres")
        is_cpu = self.sweep_spec.run_specs[0].config.trainer.accelerator == "cpu"
        return not is_cpu and any(self.settings.get(key) for key in keys)

    def run_jobs(self, jobs: Sequence[Job], context: SweepContext) -> list[str | None]:
        """Return the cause of each job's failure, or None for a job that succeeded.

        `context` serves the jobs that run in this process. A parallel job creates its own.
        """
        if not jobs:
            return []
        with isolate_hydra_state():
            if self.plugin_name == "Slurm":
                return self._run_on_slurm(jobs)
            if self.plugin_name == "Joblib":
                return self._run_with_bisection(jobs)
            if self.is_parallel:  # a third-party launcher
                return self._launch_jobs(jobs, lambda job, _: _run_on_nodes(job))
            return self._launch_jobs(jobs, lambda job, _: job.run_in_context(context))

    def _run_on_slurm(self, jobs: Sequence[Job]) -> list[str | None]:
        from uq_bench.launch.slurm import SlurmTask, run_slurm_tasks  # submitit is an extra

        tasks = [
            SlurmTask(index, job.overrides, partial(_run_on_nodes, job)) for index, job in enumerate(jobs)
        ]
        plugin = create_launcher(self.sweep_spec.hydra_config, self.sweep_spec.composer, tasks[0].function)
        return _get_causes(run_slurm_tasks(plugin, tasks))

    def _run_with_bisection(self, jobs: Sequence[Job]) -> list[str | None]:
        """Bisect the unfinished jobs to isolate one that kills its worker, which aborts the whole pool."""
        trainers = {job.run_spec.config.trainer.accelerator: job.run_spec.config.trainer for job in jobs}
        gpus = {str(accelerator): list_gpus(trainer) for accelerator, trainer in trainers.items()}
        with TemporaryDirectory() as result_directory:
            pool = WorkerPool(os.getpid(), gpus, self.sweep_spec.directory, Path(result_directory))
            try:
                return self._launch_jobs(jobs, pool.run_job)
            except RuntimeError as error:
                if len(jobs) == 1:
                    return [f"Its process died or never started: {' '.join(str(error).split())[:400]}"]
                causes = pool.read_results()
        unfinished = [index for index in range(len(jobs)) if index not in causes]
        log.warning("A worker process died. Restarting the %d unfinished jobs.", len(unfinished))
        for indices in (unfinished[: len(unfinished) // 2], unfinished[len(unfinished) // 2 :]):
            if indices:
                results = self._run_with_bisection([jobs[index] for index in indices])
                causes.update(zip(indices, results, strict=True))
        return [causes[index] for index in range(len(jobs))]

    def _launch_jobs(self, jobs: Sequence[Job], run_job: Callable[[Job, int], None]) -> list[str | None]:
        def run_current_job(config: DictConfig) -> None:
            index = HydraConfig.get().job.num
            run_job(jobs[index], index)

        plugin = create_launcher(self.sweep_spec.hydra_config, self.sweep_spec.composer, run_current_job)
        return _get_causes(plugin.launch([job.overrides for job in jobs], initial_job_idx=0))


def _run_on_nodes(job: Job, config: DictConfig | None = None) -> None:
    run_on_first_node([job.run_spec], lambda train: job.run_in_context(SweepContext(train)))


def _get_causes(results: Sequence[JobReturn]) -> list[str | None]:
    return [None if error is None else _format_cause(error) for error in map(get_job_error, results)]


def _format_cause(error: BaseException) -> str:
    """Format `error`, with its traceback unless it is a `UserError` or an `OSError`."""
    is_expected = isinstance(error, UserError | OSError)
    return str(error) if is_expected else "".join(traceback.format_exception(error)).rstrip()
