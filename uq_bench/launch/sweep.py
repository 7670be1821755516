"""Executes a sweep: validates its runs, passes them to Hydra's launcher and builds the report."""

import logging
from functools import partial

from hydra.core.utils import configure_log

from uq_bench.config.run import RunSpec
from uq_bench.config.sweep import SweepSpec
from uq_bench.launch.launcher import Job, Launcher
from uq_bench.launch.nodes import run_on_first_node, train_on_local_ranks
from uq_bench.launch.outputs import SweepOutputs
from uq_bench.launch.processes import unwind_on_sigterm
from uq_bench.pipeline.context import RunContext, SweepContext
from uq_bench.pipeline.groups import get_max_group_size, group_networks
from uq_bench.pipeline.plan import check_runs, find_missing_networks
from uq_bench.report.build import build_report
from uq_bench.report.tracking.send import run_upload

log = logging.getLogger(__name__)


def run_sweep(sweep_spec: SweepSpec) -> bool:
    """Execute all runs, and return whether all succeeded."""
    hydra, launcher = sweep_spec.hydra_config.hydra, Launcher(sweep_spec)
    configure_log(hydra.hydra_logging, hydra.verbose)
    unwind_on_sigterm()
    execute = partial(_execute_sweep, sweep_spec, launcher)
    if launcher.is_parallel:
        return not execute(SweepContext(train_on_local_ranks))
    return not run_on_first_node(sweep_spec.run_specs, lambda train: execute(SweepContext(train)))


def _execute_sweep(
    sweep_spec: SweepSpec, launcher: Launcher, context: SweepContext
) -> list[tuple[RunSpec, str]]:
    """Return the failed runs, each with its error message."""
    run_specs, outputs = sweep_spec.run_specs, SweepOutputs(sweep_spec)
    outputs.check_paths()
    check_runs(run_specs, context)
    with outputs.lock_directory():
        outputs.start_sweep()
        try:
            failures = _launch_jobs(sweep_spec, launcher, outputs, context)
            for run_spec, cause in failures:
                outputs.record_failure(run_spec, cause)
        finally:
            print(build_report([sweep_spec.directory]))
    if len(run_specs) > 1 and any(run_spec.config.logger.kind == "wandb" for run_spec in run_specs):
        run_upload("sweep", sweep_spec.directory)
    for run_spec, cause in failures:
        log.error("Failed: %s: %s", run_spec.run_id, cause)
    return failures


def _launch_jobs(
    sweep_spec: SweepSpec, launcher: Launcher, outputs: SweepOutputs, context: SweepContext
) -> list[tuple[RunSpec, str]]:
    run_specs, jobs = sweep_spec.run_specs, []
    training_jobs = _create_training_jobs(sweep_spec, launcher, context)
    for number, run_spec in enumerate(run_specs, 1):
        jobs.append(Job(f"[{number}/{len(run_specs)}] {run_spec.run_id}", run_spec, run_spec.directory))
    with outputs.reserve_job_files(job.directory for job in [*training_jobs, *jobs]):
        # Train first. Otherwise runs that share a network would idle their devices while one trains it.
        launcher.run_jobs(training_jobs, context)
        causes = launcher.run_jobs(jobs, context)
    return [(run_spec, cause) for run_spec, cause in zip(run_specs, causes, strict=True) if cause is not None]


def _create_training_jobs(sweep_spec: SweepSpec, launcher: Launcher, context: SweepContext) -> list[Job]:
    """Return a job for each group of missing networks. In a serial sweep, a run trains its lone networks."""
    run_specs = sweep_spec.run_specs
    if not launcher.is_parallel:
        run_specs = [spec for spec in run_specs if get_max_group_size(RunContext(spec, context)) > 1]
    networks = find_missing_networks(run_specs, context)
    groups = group_networks(networks, context, launcher.worker_count, launcher.requests_gpus)
    groups = [group for group in groups if launcher.is_parallel or len(group) > 1]
    jobs = []
    for number, group in enumerate(groups, 1):
        run_spec, others = group[0][0], f" and {len(group) - 1} more" * (len(group) > 1)
        title = f"[training {number}/{len(groups)}] {run_spec.run_id}{others}"
        jobs.append(Job(title, run_spec, sweep_spec.directory / "networks" / str(number), group))
    return jobs
