"""Starts one node's ranks of a distributed training with `torch.distributed.run`.

A rank is a new process that only trains. The store lookup precedes it, so ranks cannot disagree on whether
to train, and evaluation follows in a single process.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import torch
from pydantic import TypeAdapter

from uq_bench.config.run import RunSpec
from uq_bench.core.errors import UserError
from uq_bench.launch.processes import kill_process_tree

ERROR_FILE = "error.txt"
ABORT_FILE = "abort"
"""Created by a failed rank beside its task file. torchrun would give the other ranks 30 s to exit."""
RANK_PROGRAM = (
    "from uq_bench.core.imports import preload_module; preload_module('uq_bench.launch.rank').main()"
)


@dataclass(frozen=True)
class Node:
    """This node's rank, and the address and port of node 0."""

    rank: int
    master_address: str
    master_port: int


@dataclass(frozen=True)
class TrainingTask:
    run_spec: RunSpec
    member_index: int
    directory: Path
    """In the store, for the checkpoints and `ERROR_FILE`."""
    process_count: int
    """On each node."""


def run_ranks(task: TrainingTask, node: Node, has_remote_failure: Callable[[], bool] = lambda: False) -> None:
    """Block until the ranks have finished. Kill them on any exception, and raise `UserError` if one fails.

    torchrun runs in a subprocess, as it replaces signal handlers and ignores failures on other nodes.
    """
    environment = os.environ | {
        "NODE_RANK": str(node.rank),  # Lightning prefers an inherited value to torchrun's GROUP_RANK
        "OMP_NUM_THREADS": str(max(torch.get_num_threads() // task.process_count, 1)),
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    with TemporaryDirectory() as log_directory:
        task_path, abort_path = Path(log_directory, "task.json"), Path(log_directory, ABORT_FILE)
        task_path.write_bytes(TypeAdapter(TrainingTask).dump_json(task))
        command = [
            *(sys.executable, "-m", "uq_bench.launch.torchrun", str(os.getpid())),
            *(f"--nnodes={task.run_spec.config.trainer.num_nodes}", f"--nproc-per-node={task.process_count}"),
            *(f"--master-addr={node.master_address}", f"--master-port={node.master_port}"),
            *(f"--node-rank={node.rank}", f"--log-dir={log_directory}"),
            *("--no-python", sys.executable, "-c", RANK_PROGRAM, str(task_path)),
        ]
        # In a new session it receives no Ctrl-C, and so prints no traceback.
        with subprocess.Popen(command, env=environment, start_new_session=True) as torchrun:
            process = psutil.Process(torchrun.pid)
            try:
                while torchrun.poll() is None and not abort_path.exists() and not has_remote_failure():
                    time.sleep(0.1)
            finally:
                kill_process_tree(process)
    if torchrun.returncode:
        if (error_path := task.directory / ERROR_FILE).exists():
            raise UserError(error_path.read_text(encoding="utf-8"))
        raise UserError("A training rank crashed or was killed. See the standard error of its node.")
