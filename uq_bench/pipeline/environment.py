"""The software and hardware that a run records."""

import platform
from functools import cache
from importlib.metadata import version

import torch

from uq_bench.training.hardware import Hardware

PACKAGES = (
    "uq-bench",
    "torch",
    "torchvision",
    "lightning",
    "torchmetrics",
    "timm",
    "numpy",
    "pillow",
    "hydra-core",
)


def describe_environment(hardware: Hardware) -> dict[str, str]:
    device = hardware.training_device
    cpu = f"{platform.machine()} CPU, {torch.get_num_threads()} threads"
    return _get_software_versions() | {
        "device": torch.cuda.get_device_name(device)
        if device.type == "cuda"
        else cpu
        if device.type == "cpu"
        else device.type,
        "training precision": hardware.training_precision,
    }


@cache
def _get_software_versions() -> dict[str, str]:
    return {"python": platform.python_version(), "system": platform.system()} | {
        name: version(name) for name in PACKAGES
    }
