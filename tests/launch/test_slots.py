import errno
import os
import subprocess
import sys
from unittest.mock import Mock

import pytest
import torch

from uq_bench.config.schema import Trainer
from uq_bench.core.errors import UserError
from uq_bench.launch import slots

WORKER_PROGRAM = """
import os, pathlib, sys, torch

def record_driver_initialization():
    print(os.environ["CUDA_VISIBLE_DEVICES"])
    return 0

torch.cuda._is_compiled = lambda: True
torch._C._cuda_getDeviceCount = record_driver_initialization

from uq_bench.launch import launcher
from uq_bench.config.schema import Trainer

trainer = Trainer(accelerator="auto", devices=1, num_nodes=1, precision="auto")
launcher.acquire_slot(pathlib.Path(sys.argv[1]), trainer, ["MIG-a", "MIG-b"])
torch.cuda.device_count()
"""


def create_trainer(devices=1, accelerator="auto"):
    return Trainer(accelerator=accelerator, devices=devices, num_nodes=1, precision="auto")


def select_gpus(directory, trainer, pid, running_pids):
    """Return the `CUDA_VISIBLE_DEVICES` of the worker `pid` on a machine with GPUs 4 to 7."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7")
        patch.setattr(torch.cuda, "device_count", lambda: 4)
        patch.setattr(os, "getpid", lambda: pid)
        patch.setattr("psutil.Process.children", lambda _: [Mock(pid=sibling) for sibling in running_pids])
        slots.acquire_slot(directory, trainer, slots.list_gpus(trainer))
        return os.environ["CUDA_VISIBLE_DEVICES"]


@pytest.mark.parametrize(
    ("devices", "expected"), [(1, ["4", "5", "6", "7", "4"]), (2, ["4,5", "6,7", "4,5"])]
)
def test_workers_are_assigned_gpus_round_robin(tmp_path, devices, expected):
    trainer = create_trainer(devices)
    pids = range(100, 100 + len(expected))
    assert [select_gpus(tmp_path, trainer, pid, pids) for pid in pids] == expected


def test_worker_keeps_its_slot_and_a_replacement_reuses_a_free_one(tmp_path):
    trainer = create_trainer()
    assert [select_gpus(tmp_path, trainer, pid, [100, 101]) for pid in (100, 101)] == ["4", "5"]
    assert [select_gpus(tmp_path, trainer, pid, [101, 102]) for pid in (101, 102)] == ["5", "4"]


def test_each_mig_instance_is_a_slot(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-a,MIG-b,MIG-c")
    assert slots.count_slots(create_trainer()) == 3
    assert slots.list_gpus(create_trainer(accelerator="cpu")) == []


def test_worker_selects_its_mig_instance_before_cuda_initializes(tmp_path):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "MIG-a,MIG-b"}
    command = [sys.executable, "-c", WORKER_PROGRAM, tmp_path]
    assert subprocess.check_output(command, env=environment, text=True).split() == ["MIG-a"]


def test_file_system_without_flock_raises_user_error(tmp_path, monkeypatch):
    monkeypatch.setattr("fcntl.flock", Mock(side_effect=OSError(errno.ENOSYS, "Function not implemented")))
    with pytest.raises(UserError, match="does not support flock"):
        slots.acquire_slot(tmp_path, create_trainer(), ["0"])
