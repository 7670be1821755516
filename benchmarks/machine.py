"""The hardware and software versions of a measurement."""

import os
import platform

import torch


def describe_machine(threads: int) -> str:
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    cpu = f"{platform.machine()} with {torch.backends.cpu.get_cpu_capability()}"
    use = f"{threads} of {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}"
    return f"{cpu}, {use}; {gpu}; torch {torch.__version__}, Python {platform.python_version()}"
