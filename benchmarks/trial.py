"""Timing of one job. As a program, it serves one module's jobs over JSON lines on stdin and stdout."""

import json
import os
import resource
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from importlib import import_module
from multiprocessing import set_start_method
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil

Answer = dict[str, Any]
"""A job's outputs: numbers or lists of numbers."""
RUSAGE_TARGETS = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
WORKER_COUNT = min(os.cpu_count() or 1, 16)
"""The loader processes of each side on a GPU."""
BYTES_PER_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


@dataclass
class Measurement:
    seconds: dict[str, dict[str, float]] = field(default_factory=lambda: {"cpu": {}, "wall": {}})
    """Keyed by clock, then by timed section."""
    peak_bytes: int = 0
    """Peak resident set size."""
    extra_bytes: int = 0
    """`peak_bytes` minus the resident set size before the first timed section."""
    answer: Answer = field(default_factory=dict)

    def get_total_seconds(self, clock: str) -> float:
        return sum(self.seconds[clock].values())


@dataclass
class Trial:
    """The context of a job. Work outside `measure_time`, such as a warm-up, is not timed."""

    inputs: Path
    directory: Path
    device: str = "cpu"
    measurement: Measurement = field(default_factory=Measurement)
    _memory_before: int = 0

    @contextmanager
    def measure_time(self, part: str = "all", weight: float = 1.0) -> Iterator[None]:
        """Add the block's duration, multiplied by `weight` for extrapolation, to the section `part`."""
        self._memory_before = self._memory_before or psutil.Process().memory_info().rss
        before = self._read_clocks()
        yield
        for clock, now in self._read_clocks().items():
            parts = self.measurement.seconds[clock]
            parts[part] = parts.get(part, 0.0) + weight * (now - before[clock])
        peak = BYTES_PER_RSS_UNIT * max(resource.getrusage(target).ru_maxrss for target in RUSAGE_TARGETS)
        self.measurement.peak_bytes, self.measurement.extra_bytes = peak, max(peak - self._memory_before, 0)

    def _read_clocks(self) -> dict[str, float]:
        if self.device == "cuda":
            import_module("torch").cuda.synchronize()
        usages = [resource.getrusage(target) for target in RUSAGE_TARGETS]
        return {"cpu": sum(usage.ru_utime + usage.ru_stime for usage in usages), "wall": time.perf_counter()}


def measure_job(job: str, inputs: str, device: str, options: dict[str, Any]) -> Measurement:
    """Run the function with the dotted name `job` in an empty directory, and so with an empty store."""
    module, _, function = job.rpartition(".")
    with TemporaryDirectory() as directory:
        trial = Trial(Path(inputs), Path(directory), device)
        trial.measurement.answer = getattr(import_module(module), function)(trial, **options) or {}
    return trial.measurement


def serve_jobs(module: str) -> None:
    """Import `module` once, and run each job in a fork, so that jobs share no cache or peak memory."""
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    import_module(module)
    # Under forkserver, a job's loader processes would import torch inside the timed part, and their CPU
    # time would be missing from RUSAGE_CHILDREN.
    set_start_method("fork")
    for line in sys.stdin:
        with ProcessPoolExecutor(1) as executor:
            measurement = executor.submit(measure_job, **json.loads(line)).result()
        print(json.dumps(asdict(measurement)), file=replies, flush=True)


if __name__ == "__main__":
    serve_jobs(sys.argv[1])
