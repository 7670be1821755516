import json
import os
import subprocess
import sys

from benchmarks.peers import REPOSITORY

JOB_MODULE = """
import multiprocessing

def get_start_method(trial):
    return {"start method": multiprocessing.get_start_method()}
"""


def test_jobs_start_their_subprocesses_by_fork(tmp_path):
    (tmp_path / "job_module.py").write_text(JOB_MODULE)
    request = {"job": "job_module.get_start_method", "inputs": str(tmp_path), "device": "cpu", "options": {}}
    reply = subprocess.check_output(
        [sys.executable, "-m", "benchmarks.trial", "job_module"],
        input=json.dumps(request),
        cwd=REPOSITORY,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        text=True,
    )
    assert json.loads(reply)["answer"] == {"start method": "fork"}
