"""Assigns one machine's GPUs to concurrent workers."""

import json
import os
from collections.abc import Sequence
from itertools import count
from pathlib import Path

import psutil
import torch
from joblib import cpu_count

from uq_bench.config.schema import Trainer
from uq_bench.core.files import write_atomically
from uq_bench.core.locks import create_file_lock


def list_gpus(trainer: Trainer) -> list[str]:
    """Return the available GPUs as entries of `CUDA_VISIBLE_DEVICES`.

    Call this in the parent process only. `torch.cuda.device_count` initialises the CUDA driver whenever
    NVML cannot count the devices, and the driver reads `CUDA_VISIBLE_DEVICES` only once.
    """
    if trainer.accelerator == "cpu":
        return []
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return [str(index) for index in range(torch.cuda.device_count())]
    if visible.startswith("MIG-"):  # CUDA does not enumerate every MIG instance in one process
        return visible.split(",")
    return visible.split(",")[: torch.cuda.device_count()]


def count_slots(trainer: Trainer) -> int:
    """Return the number of concurrent workers: GPUs, or else physical cores, per `trainer.devices`."""
    available = len(list_gpus(trainer)) or cpu_count(only_physical_cores=True)
    return max(available // (trainer.devices if isinstance(trainer.devices, int) else available), 1)


def acquire_slot(directory: Path, trainer: Trainer, gpus: Sequence[str]) -> None:
    """Restrict this process to its share of `gpus`, without any CUDA call. Surplus slots share GPUs."""
    if gpus and isinstance(trainer.devices, int):
        start = _assign_slot(directory / ".slots") % max(len(gpus) // trainer.devices, 1) * trainer.devices
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpus[start : start + trainer.devices])


def _assign_slot(directory: Path) -> int:
    """Return this worker's slot index: its previous one, or else the lowest that no running sibling has."""
    path, pid = directory / "workers.json", os.getpid()
    with create_file_lock(directory / "workers.lock"):
        sibling_pids = {process.pid for process in psutil.Process(os.getppid()).children()}
        entries = json.loads(path.read_text()) if path.exists() else []
        slots = {worker_pid: slot for worker_pid, slot in entries if worker_pid in sibling_pids}
        slots.setdefault(pid, next(slot for slot in count() if slot not in slots.values()))
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(json.dumps(list(slots.items())))
    return slots[pid]
