"""The Slurm launcher against fake Slurm commands on PATH. test_slurm.py uses a real Slurm."""

import os
import time
from types import SimpleNamespace

import pytest
from hydra.core.singleton import Singleton
from submitit.core.utils import DelayedSubmission, JobPaths, cloudpickle_dump
from submitit.slurm.slurm import SlurmInfoWatcher, SlurmJob

from uq_bench.config.sweep import SweepSpec
from uq_bench.core.errors import UserError
from uq_bench.launch import slurm
from uq_bench.launch.launcher import Job, Launcher
from uq_bench.pipeline.context import SweepContext

REJECTION = "sbatch: error: Batch job submission failed: Invalid partition name specified"
COMMANDS = {
    "sbatch": f"""
        echo "$(sed -n 's/^#SBATCH --array=//p' "$1")" >> submissions
        count=$(wc -l < submissions)
        if [ -e "reject_$count" ]; then echo '{REJECTION}' >&2; exit 1; fi
        echo $count >> queue
        echo "Submitted batch job $count"
    """,
    "scontrol": "cat config",
    "squeue": "test ! -e outage && cat queue",
    "sacct": "echo 'JobID|State'; cat states",
    "scancel": 'echo "$1" >> cancellations',
    "srun": "",
}


class FakeSlurm:
    """Runs the queued jobs in this process when the launcher sleeps between polls."""

    def __init__(self, directory):
        self.directory, self.started_seeds, self.failure_states = directory, [], {}
        self.job_directory = None
        directory.mkdir()
        for name, script in COMMANDS.items():
            (directory / name).write_text(f'#!/bin/sh\ncd "$(dirname "$0")"\n{script}\n')
            (directory / name).chmod(0o755)
        for name in ("submissions", "queue", "states", "cancellations", "config"):
            (directory / name).touch()

    def read_lines(self, name):
        return (self.directory / name).read_text().splitlines()

    def run_queued_jobs(self, _seconds):
        if (outage := self.directory / "outage").exists():
            outage.unlink()
            return
        for path in sorted(self.job_directory.glob("*/*_submitted.pkl")):
            if path.parent.name.partition("_")[0] in self.read_lines("queue"):
                self._run_job(JobPaths(path.parent, path.parent.name))
        (self.directory / "queue").write_text("")

    def _run_job(self, paths):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("SUBMITIT_EXECUTOR", "slurm")
            patch.setenv("SLURM_JOB_ID", paths.job_id)
            patch.setattr(Singleton, "set_state", lambda state: None)  # it would replace this process's state
            result = DelayedSubmission.load(paths.submitted_pickle).result()
        if states := self.failure_states.get(self.started_seeds[-1]):
            with (self.directory / "states").open("a") as file:
                print(f"{paths.job_id}|{states.pop()}", file=file)
        else:
            cloudpickle_dump(("success", result), paths.result_pickle)


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    cluster = FakeSlurm(tmp_path / "slurm")

    def run_job(job, context):
        cluster.started_seeds.append(job.run_spec.run_id.seed)
        if job.run_spec.run_id.seed == 99:
            raise UserError("invalid input")

    monkeypatch.setenv("PATH", str(cluster.directory), prepend=os.pathsep)
    monkeypatch.setattr(Job, "run_in_context", run_job)
    monkeypatch.setattr(
        slurm, "time", SimpleNamespace(monotonic=time.monotonic, sleep=cluster.run_queued_jobs)
    )
    monkeypatch.setattr(slurm, "RESULT_TIMEOUT_SECONDS", 0)
    monkeypatch.setattr(SlurmJob, "watcher", SlurmInfoWatcher())
    return cluster


@pytest.fixture
def run_jobs(cli, cluster):
    def run_sweep(*overrides):
        sweep_spec = SweepSpec(cli.build_arguments("hydra/launcher=slurm", *overrides), multirun=True)
        cluster.job_directory = sweep_spec.directory / ".submitit"
        return Launcher(sweep_spec).run_jobs(
            [Job(str(run_spec.run_id), run_spec, run_spec.directory) for run_spec in sweep_spec.run_specs],
            SweepContext(),
        )

    return run_sweep


@pytest.mark.parametrize(("concurrent_count", "expected_array"), [(1, "0-3%4"), (2, "0-1%2"), ("auto", "")])
def test_rejected_sweep_is_submitted_once_and_reports_slurms_message(
    cluster, get_error_message, concurrent_count, expected_array
):
    (cluster.directory / "reject_1").touch()
    message = get_error_message(
        "-m",
        "hydra/launcher=slurm",
        "method=vanilla,llla",
        "seed=0,1,2,3",
        f"trainer.concurrent_networks={concurrent_count}",
    )
    assert message.count(REJECTION) == 1 and "hydra.launcher.partition" in message
    assert cluster.read_lines("submissions") == [expected_array]


def test_only_dead_jobs_are_resubmitted(cluster, run_jobs):
    cluster.failure_states = {1: ["NODE_FAIL"], 2: ["OUT_OF_MEMORY"] * 2, 3: ["CANCELLED by 1000"]}
    causes = run_jobs("seed=0,1,2,3,99")
    assert cluster.read_lines("submissions") == ["0-4%5", "0-1%2"]
    assert cluster.started_seeds == [0, 1, 2, 3, 99, 1, 2]
    assert causes[:2] == [None, None] and causes[4] == "invalid input"
    assert "job 2_1 has state OUT_OF_MEMORY" in causes[2] and "job 1_3 has state CANCELLED" in causes[3]


def test_jobs_are_not_resubmitted_while_squeue_fails(cluster, run_jobs):
    (cluster.directory / "outage").touch()
    assert run_jobs("seed=0,1") == [None, None]
    assert cluster.read_lines("submissions") == ["0-1%2"]


@pytest.mark.parametrize(
    ("config", "expected_arrays"),
    [
        ("MaxArraySize            = 5", ["0-4%4"]),
        ("MaxArraySize            = 4", ["0-2%2", "0-1%2"]),
        ("MaxArraySize = 1001\nSchedulerParameters = bf_continue,max_array_tasks=3", ["0-2%2", "0-1%2"]),
        ("MaxArraySize            = 0", [""] * 5),
    ],
)
def test_arrays_are_split_at_the_size_limit(config, expected_arrays, cluster, run_jobs):
    (cluster.directory / "config").write_text(config)
    assert run_jobs("seed=0,1,2,3,4", "hydra.launcher.array_parallelism=4") == [None] * 5
    assert cluster.read_lines("submissions") == expected_arrays
    assert cluster.started_seeds == [0, 1, 2, 3, 4]


def test_rejection_of_a_later_array_cancels_the_earlier_ones(cluster, run_jobs):
    (cluster.directory / "config").write_text("MaxArraySize = 2")
    (cluster.directory / "reject_2").touch()
    with pytest.raises(UserError, match=REJECTION):
        run_jobs("seed=0,1,2,3,4,5")
    [cancellation] = cluster.read_lines("cancellations")
    assert len(cluster.read_lines("submissions")) == 2 and cancellation.startswith("--name=uq-bench-")
