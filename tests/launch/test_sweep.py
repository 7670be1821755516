import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest


def test_failed_run_is_reported_and_other_runs_finish(cli, capsys):
    runs = cli("-m", "recipe.lr=1e9,0.1", "recipe.max_gradient_norm=null", status=1)
    assert "diverged" in runs[0].error and runs[1].error is None
    assert set(cli.read_results().variant) == {"recipe.lr=0.1"}
    assert "diverged" in (cli.output_directory / "report" / "index.html").read_text()
    assert (
        "Failed: digits mlp vanilla recipe.lr=1000000000.0 seed 0: Training diverged"
        in capsys.readouterr().err
    )
    assert len(cli.list_entries("network")) == 1


@pytest.mark.parametrize(("kill_count", "concurrent_count"), [(20, 1), (8, 3)])
def test_killed_sweep_matches_uninterrupted_sweep(cli, kill_count, concurrent_count):
    def run_sweep(kill_count):
        cli.store_directory = cli.directory / f"store{kill_count}"
        arguments = cli.build_arguments("-m", "method=llla,ll_dropout,lvvc", "seed=0,1,2", "recipe.epochs=16")
        command = [
            sys.executable,
            Path(__file__).with_name("fault_injection.py"),
            str(kill_count),
            *arguments,
            f"trainer.concurrent_networks={concurrent_count}",
        ]
        process = subprocess.run(
            command, capture_output=True, text=True, env=os.environ | {"OMP_NUM_THREADS": "1"}
        )
        assert process.returncode == 0, process.stderr
        return process.stdout + process.stderr, cli.read_results()

    output, interrupted_results = run_sweep(kill_count)
    assert output.count("exit code -9") == kill_count and "resuming after epoch" in output
    assert interrupted_results.equals(run_sweep(0)[1])


@pytest.mark.parametrize(
    ("arguments", "signum", "status"),
    [
        ("seed=0", signal.SIGINT, 130),
        ("seed=0", signal.SIGTERM, 143),
        ("trainer=ddp", signal.SIGINT, 130),
        ("trainer=ddp", signal.SIGKILL, -9),
        ("-m seed=0,1 hydra/launcher=node hydra.launcher.n_jobs=2", signal.SIGTERM, 143),
    ],
)
def test_signal_terminates_all_processes_with_nonzero_status(cli, arguments, signum, status):
    process = cli.start_process("recipe.epochs=100000", "trainer.accelerator=cpu", *arguments.split())
    while not list(cli.store_directory.glob("network/*.resume/*.ckpt")):
        assert process.poll() is None, process.communicate()[0]
        time.sleep(0.1)
    descendants = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(signum)
    output = process.communicate(timeout=60)[0]  # the pipe closes when the last descendant exits
    assert process.returncode == status and "Traceback" not in output, output
    assert all(
        child.status() == psutil.STATUS_ZOMBIE for child in psutil.wait_procs(descendants, timeout=1)[1]
    )
    assert not cli.list_entries("network")
    assert signum == signal.SIGKILL or (cli.output_directory / "report" / "index.html").exists()
