"""Slurm binds every address, so `make test-slurm` runs this in a separate network namespace."""

import getpass
import os
import socket
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pytest

pytestmark = pytest.mark.slurm

SLURM_CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser={user}
AuthInfo=socket={directory}/munge.socket
StateSaveLocation={directory}/state
SlurmdSpoolDir={directory}/spool
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
KillWait=2
MaxArraySize=3
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=all Nodes=ALL Default=YES
"""
JOB_RESOURCES = (
    "hydra.launcher.gpus_per_node=null",
    "hydra.launcher.cpus_per_task=1",
    "hydra.launcher.mem_gb=2",
)
CRASH_ONCE = """
import os, pathlib
from uq_bench.methods.vanilla import Vanilla

class CrashOnce(Vanilla):
    def fit(self, train, val):
        marker = pathlib.Path(__file__).with_name("crashed")
        if not marker.exists():
            marker.touch()
            os._exit(9)
"""


def run_command(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def wait_until(condition, timeout=180):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.2)
    return result


@pytest.fixture
def slurm(monkeypatch):
    assert [name for name, interface in psutil.net_if_stats().items() if interface.isup] == ["lo"], __doc__
    with ExitStack() as stack:
        directory = Path(stack.enter_context(TemporaryDirectory()))
        host = socket.gethostname().partition(".")[0]
        (directory / "slurm.conf").write_text(
            SLURM_CONFIG.format(host=host, user=getpass.getuser(), directory=directory)
        )
        (directory / "munge.key").write_bytes(os.urandom(64))
        monkeypatch.setenv("SLURM_CONF", str(directory / "slurm.conf"))
        munge = [
            f"--{name}={directory}/munge.{name.removesuffix('-file')}"
            for name in ("socket", "key-file", "pid-file", "seed-file")
        ]
        for command in (["munged", "--foreground", "--force", *munge], ["slurmctld", "-D"], ["slurmd", "-D"]):
            stack.callback(stack.enter_context(subprocess.Popen(command)).terminate)
            wait_until((directory / "munge.socket").exists)
        wait_until(lambda: run_command("sinfo", "-h", "-o", "%T") == "idle", 60)
        yield


def test_sweep_with_requeued_job_matches_uninterrupted_sweep(cli, slurm):
    sweep = ("-m", "method=vanilla,llla", "seed=0,1", "recipe.epochs=400")
    process = cli.start_process(*sweep, "hydra/launcher=slurm", *JOB_RESOURCES)
    wait_until(lambda: len(list(cli.store_directory.glob("network/*.resume/*.ckpt"))) >= 2 or process.poll())
    job = run_command("squeue", "-h", "-t", "running", "-o", "%i").split()[0]
    run_command("scontrol", "requeue", job)
    wait_until(lambda: run_command("squeue", "-h", "-j", job, "-o", "%T") == "PENDING")
    run_command("scontrol", "update", f"JobId={job}", "StartTime=now")  # Slurm would delay it by two minutes
    output = process.communicate(timeout=600)[0]
    assert process.returncode == 0, output
    assert (
        sum(
            "resuming after epoch" in log.read_text()
            for log in cli.output_directory.glob("networks/*/run.log")
        )
        == 1
    )
    slurm_results = cli.read_results()

    cli.store_directory = cli.directory / "another store"
    cli.start_process(*sweep).communicate()
    assert len(slurm_results) and slurm_results.equals(cli.read_results())


def test_sigint_cancels_jobs(cli, slurm):
    process = cli.start_process("recipe.epochs=100000", "hydra/launcher=slurm", *JOB_RESOURCES)
    wait_until(lambda: run_command("squeue", "-h", "-t", "running"))
    process.send_signal(2)
    process.communicate(timeout=60)
    assert process.returncode == 130
    wait_until(lambda: not run_command("squeue", "-h"), 60)


def test_invalid_partition_is_reported_with_slurms_message(cli, slurm):
    process = cli.start_process(
        "-m", "seed=0,1", "hydra/launcher=slurm", "hydra.launcher.partition=absent", *JOB_RESOURCES
    )
    output = process.communicate(timeout=120)[0]
    assert process.returncode == 2 and output.count("Invalid partition name specified") == 1, output
    assert len(list(cli.output_directory.glob(".submitit/.submission_file_*"))) == 1


def test_only_the_killed_job_is_resubmitted(cli, slurm):
    (cli.directory / "crash.py").write_text(CRASH_ONCE)
    (cli.directory / "conf" / "method").mkdir(parents=True)
    (cli.directory / "conf" / "method" / "crash.yaml").write_text("_target_: crash.CrashOnce")
    arguments = ("-m", "--config-dir", "conf", "method=vanilla,crash", "hydra/launcher=slurm", *JOB_RESOURCES)
    process = cli.start_process(*arguments, PYTHONPATH=os.fspath(cli.directory))
    output = process.communicate(timeout=600)[0]
    assert process.returncode == 0, output
    assert [
        path.read_text().count("/2]") for path in sorted(cli.output_directory.glob("[01]_*/run.log"))
    ] == [1, 2]
