"""Submits tasks to Slurm as job arrays, and resubmits those whose jobs end without a result.

Hydra's plugin supplies the settings and the code that runs inside a job. Its `launch` method is not used,
because that submits a single array and raises at the first dead job while the others are still running.
"""

import copy
import io
import logging
import math
import re
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass
from itertools import batched
from typing import Any

import submitit
from hydra.core.singleton import Singleton
from hydra.core.utils import JobReturn, JobStatus
from omegaconf import DictConfig
from submitit.core.utils import FailedJobError, FailedSubmissionError

from uq_bench.core.errors import UserError

MIN_POLL_SECONDS, MAX_POLL_SECONDS = 1.0, 30.0
RESULT_TIMEOUT_SECONDS = 60.0
"""For a result file to become visible after its job has ended. NFS caches a directory for up to 60 s."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SlurmTask:
    index: int
    overrides: list[str]
    function: Callable[[DictConfig], None]


def run_slurm_tasks(plugin: Any, tasks: Sequence[SlurmTask]) -> list[JobReturn]:
    """Run `tasks` with the settings of Hydra's `SlurmLauncher`. On any exception, cancel their jobs."""
    try:
        jobs = _submit_tasks(plugin, tasks)
        _wait_for_jobs(jobs)
        if dead_indices := [index for index, job in enumerate(jobs) if _has_died(job)]:
            job_ids = ", ".join(jobs[index].job_id for index in dead_indices)
            log.warning("Resubmitting the Slurm jobs that ended without a result: %s.", job_ids)
            resubmitted_jobs = _submit_tasks(plugin, [tasks[index] for index in dead_indices])
            _wait_for_jobs(resubmitted_jobs)
            for index, job in zip(dead_indices, resubmitted_jobs, strict=True):
                jobs[index] = job
    except BaseException:
        subprocess.run(["scancel", f"--name={plugin.params['name']}"], check=False)
        raise
    return [_read_result(job) for job in jobs]


def _submit_tasks(plugin: Any, tasks: Sequence[SlurmTask]) -> list[submitit.Job]:
    """Return one job for each task: its part on node 0, which writes the result."""
    array_count = math.ceil(len(tasks) / _get_max_array_size())
    executor = _create_executor(plugin.params, array_count)
    jobs = []
    for array in batched(tasks, math.ceil(len(tasks) / array_count)):
        try:
            # submitit prints sbatch's error as well as raising it.
            with redirect_stderr(io.StringIO()), executor.batch():
                jobs += [_submit_task(executor, plugin, task) for task in array]
        except (FailedJobError, FailedSubmissionError) as error:
            raise UserError(
                f"Slurm rejected the submission:\n{error}\nThe jobs' resources are set by hydra.launcher.*, "
                "such as hydra.launcher.partition, hydra.launcher.account and hydra.launcher.gpus_per_node."
            ) from None
    return [job.task(0) for job in jobs]


def _submit_task(executor: submitit.Executor, plugin: Any, task: SlurmTask) -> submitit.Job:
    entry_point = copy.copy(plugin)
    entry_point.task_function = task.function  # so that a job's pickle does not contain the other tasks
    arguments = (task.overrides, "hydra.sweep.dir", task.index, str(task.index), Singleton.get_state())
    return executor.submit(entry_point, *arguments)


def _create_executor(settings: dict[str, Any], array_count: int) -> submitit.Executor:
    """`array_parallelism` limits the whole submission, so it is divided among the arrays."""
    settings = settings | {"array_parallelism": max(settings["array_parallelism"] // array_count, 1)}
    executor = submitit.AutoExecutor(
        settings.pop("submitit_folder"), "slurm", slurm_max_num_timeout=settings.pop("max_num_timeout")
    )
    executor.update_parameters(**{f"slurm_{key}": value for key, value in settings.items()})
    return executor


def _get_max_array_size() -> int:
    """Return 1 if arrays are disabled, and Slurm's default if `scontrol` does not report a limit."""
    config = subprocess.run(["scontrol", "show", "config"], capture_output=True, text=True).stdout
    limits = re.findall(r"\b(?:MaxArraySize|max_array_tasks)\s*=\s*(\d+)", config)
    return max(min(map(int, limits), default=1001), 1)


def _wait_for_jobs(jobs: Sequence[submitit.Job]) -> None:
    """Block until every job has a result or has left the queue.

    submitit's own wait reads `sacct`, so it reports a suspended job as finished, and never returns
    from a dead job on a cluster without accounting.
    """
    start_time = time.monotonic()
    while (jobs := [job for job in jobs if not _has_result(job)]) and _is_any_queued(jobs):
        time.sleep(min(max((time.monotonic() - start_time) / 20, MIN_POLL_SECONDS), MAX_POLL_SECONDS))
    deadline = time.monotonic() + RESULT_TIMEOUT_SECONDS
    while not all(map(_has_result, jobs)) and time.monotonic() < deadline:
        time.sleep(MIN_POLL_SECONDS)


def _is_any_queued(jobs: Sequence[submitit.Job]) -> bool:
    """Return whether any job is queued. Assume so if `squeue` fails, as on a controller timeout."""
    command = ["squeue", "--me", "--all", "--noheader", "--format=%F"]
    queue = subprocess.run(command, capture_output=True, text=True)
    array_ids = {job.job_id.partition("_")[0] for job in jobs}
    return queue.returncode != 0 or not array_ids.isdisjoint(queue.stdout.split())


def _has_result(job: submitit.Job) -> bool:
    return job.paths.result_pickle.exists()


def _has_died(job: submitit.Job) -> bool:
    return not _has_result(job) and not job.state.startswith("CANCELLED")


def _read_result(job: submitit.Job) -> JobReturn:
    if not _has_result(job):
        cause = f"Its process died: Slurm job {job.job_id} has state {job.state}. See {job.paths.stdout}."
    elif error := job.exception():
        cause = str(error)
    else:
        return job.result()
    result = JobReturn(status=JobStatus.FAILED)
    result.return_value = UserError(cause)
    return result
