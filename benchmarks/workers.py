"""Runs jobs in their environments, one at a time, all on the same number of threads."""

import json
import os
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.peers import REPOSITORY, get_interpreter
from benchmarks.trial import Measurement
from uq_bench.core.errors import UserError

THREAD_LIMITS = ("OMP", "MKL", "OPENBLAS", "NUMBA")
OFFLINE = {"HF_HUB_OFFLINE": "1", "WANDB_MODE": "offline"}
FORK_SAFE = {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
"""Without it, an import that calls `torch.cuda.is_available` makes CUDA unusable in the forked jobs."""
LOG_TAIL_LINES = 20


@dataclass(frozen=True)
class Side:
    job: str
    """A function in `benchmarks.jobs`, as module.function."""
    options: Mapping[str, Any] = field(default_factory=dict)
    environment: str = "ours"

    @property
    def worker_key(self) -> tuple[str, str]:
        return self.environment, f"benchmarks.jobs.{self.job.rpartition('.')[0]}"


class Workers:
    def __init__(self, inputs: Path, threads: int) -> None:
        self.inputs, self.log = inputs, inputs / "workers.log"
        limits = {f"{library}_NUM_THREADS": str(threads) for library in THREAD_LIMITS}
        self._environment = (
            os.environ | OFFLINE | FORK_SAFE | limits | {"OPENCV_FOR_THREADS_NUM": str(threads)}
        )
        self._running: dict[tuple[str, str], subprocess.Popen[str]] = {}

    def measure(self, side: Side, sizes: Mapping[str, Any], device: str = "cpu") -> Measurement:
        if side.worker_key not in self._running:
            self._running[side.worker_key] = self._start_worker(*side.worker_key)
        worker = self._running[side.worker_key]
        assert worker.stdin and worker.stdout
        request = {"job": f"benchmarks.jobs.{side.job}", "inputs": str(self.inputs), "device": device}
        print(json.dumps(request | {"options": {**sizes, **side.options}}), file=worker.stdin, flush=True)
        if not (reply := worker.stdout.readline()):
            self._running.pop(side.worker_key).communicate()
            log_tail = "\n".join(self.log.read_text().splitlines()[-LOG_TAIL_LINES:])
            raise UserError(f"{side.job} failed in the environment '{side.environment}':\n{log_tail}")
        return Measurement(**json.loads(reply))

    def close(self, keep: Iterable[Side] = ()) -> None:
        for key in self._running.keys() - {side.worker_key for side in keep}:
            self._running.pop(key).communicate()

    def _start_worker(self, environment: str, module: str) -> subprocess.Popen[str]:
        with self.log.open("a") as log:
            return subprocess.Popen(
                [get_interpreter(environment), "-m", "benchmarks.trial", module],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=REPOSITORY,
                env=self._environment,
                text=True,
            )
