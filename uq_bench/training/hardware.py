"""The device and precision of a run, and its Lightning trainer."""

import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from lightning import Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.plugins.environments import LightningEnvironment

from uq_bench.core.errors import UserError

# Lightning's banners and tips would repeat for every network of a sweep.
for name in ("lightning.pytorch", "lightning.fabric"):
    logging.getLogger(name).setLevel(logging.ERROR)
logging.getLogger("lightning.pytorch.profilers").setLevel(logging.INFO)  # the report of trainer.profiler
IGNORED_WARNINGS = (
    "GPU available but not used",  # trainer.accelerator says so
    "This instance was constructed with capturable=True",  # the warm-up steps are eager
    "The `srun` command is available",  # the launcher starts the ranks
    r"`isinstance\(treespec, LeafSpec\)` is deprecated",  # Lightning's own use of torch
)


@contextmanager
def ignore_lightning_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "|".join(IGNORED_WARNINGS))
        yield


@dataclass(frozen=True)
class Hardware:
    """The `trainer.*` settings, resolved on this machine."""

    accelerator: str = "auto"
    devices: int | list[int] | str = 1
    num_nodes: int = 1
    precision: str | int = "auto"
    trainer_arguments: Mapping[str, Any] = field(default_factory=dict)
    """Further keyword arguments for the `Trainer` that trains."""

    @property
    def training_device(self) -> torch.device:
        return self._probe.strategy.root_device

    @property
    def process_count(self) -> int:
        """The ranks on each node. `devices=auto` means all GPUs, or two CPU processes."""
        return 2 if self.devices == "auto" and self.training_device.type == "cpu" else self._probe.num_devices

    @property
    def world_size(self) -> int:
        return self.process_count * self.num_nodes

    @property
    def evaluation_device(self) -> torch.device:
        """Apple's GPUs have no float64, which curvature and averages need."""
        return torch.device("cpu") if self.training_device.type == "mps" else self.training_device

    @property
    def training_precision(self) -> str:
        if self.precision == "auto":
            return "bf16-mixed" if _has_bfloat16(self.training_device) else "32-true"
        return {"32": "32-true", "bf16": "bf16-mixed"}.get(str(self.precision), str(self.precision))

    def create_trainer(self, **options: Any) -> Trainer:
        devices = self.process_count if self.devices == "auto" else self.devices
        options |= {"devices": devices, "num_nodes": self.num_nodes, **self.trainer_arguments}
        return self._build_trainer(strategy="ddp" if self.world_size > 1 else "auto", **options)

    @cached_property
    def _probe(self) -> Trainer:
        return self._build_trainer(devices=self.devices)

    @ignore_lightning_warnings()
    def _build_trainer(self, **options: Any) -> Trainer:
        try:
            return Trainer(
                accelerator=self.accelerator,
                plugins=[LightningEnvironment()],  # we start the ranks, even inside a Slurm job
                logger=False,
                enable_checkpointing=False,
                enable_model_summary=False,
                enable_progress_bar=False,
                num_sanity_val_steps=0,
                use_distributed_sampler=False,
                **options,
            )
        except MisconfigurationException as error:
            raise UserError(
                f"This machine can't run trainer.accelerator={self.accelerator} with trainer.devices="
                f"{self.devices}: {' '.join(str(error).split())}"
            ) from None


def _has_bfloat16(device: torch.device) -> bool:
    """Return whether bfloat16 is native. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
