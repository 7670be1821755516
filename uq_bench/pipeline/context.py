"""The resources of a run: its store, data and hardware, cached across the runs of a sweep."""

import logging
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import torch

from uq_bench.config.run import RunSpec
from uq_bench.core.counter import PassCounter
from uq_bench.core.digests import compute_digest
from uq_bench.data.sources.source import Storage
from uq_bench.pipeline.backbones import BackboneCache
from uq_bench.pipeline.data import RunData, get_data_settings
from uq_bench.pipeline.frozen import HeadMember
from uq_bench.pipeline.networks import Member
from uq_bench.store.code import snapshot_sources
from uq_bench.store.store import Store
from uq_bench.training.hardware import Hardware

log = logging.getLogger(__name__)

MAX_WORKERS = 8

TrainOnRanks = Callable[[RunSpec, int, Path, int], None]
"""Runs `train_as_rank(run, member_index, directory)` in the given number of processes on each node."""


@dataclass
class SweepContext:
    """The state that one process shares between runs. It lasts one sweep, as files may change after."""

    train_on_ranks: TrainOnRanks | None = None
    pass_counter: PassCounter = field(default_factory=PassCounter)
    stores: dict[tuple[str, bool], Store] = field(default_factory=dict)
    data: dict[str, RunData] = field(default_factory=dict)
    backbones: BackboneCache = field(default_factory=BackboneCache)

    def __post_init__(self) -> None:
        snapshot_sources(name for name in list(sys.modules) if name.startswith("uq_bench."))


class RunContext:
    """The store, data and hardware that a run's config selects, reused from `sweep` where it has them."""

    def __init__(self, run_spec: RunSpec, sweep: SweepContext | None = None) -> None:
        self.run_spec, config = run_spec, run_spec.config
        self.sweep = sweep = sweep or SweepContext()
        trainer = config.trainer
        self.hardware = Hardware(
            trainer.accelerator,
            trainer.devices,
            trainer.num_nodes,
            trainer.precision,
            trainer.forwarded_arguments,
        )
        store_key, counter = (config.paths.store, config.store.ignore_code), sweep.pass_counter
        self.store = sweep.stores.setdefault(
            store_key, Store(Path(config.paths.store), config.store.ignore_code, lambda: counter.count)
        )
        data_key = compute_digest(store_key, get_data_settings(config))
        if data_key not in sweep.data:
            workers = min(torch.get_num_threads(), MAX_WORKERS) if config.workers is None else config.workers
            storage = Storage(Path(config.paths.data), config.download, self.store, workers)
            sweep.data[data_key] = RunData(config, run_spec.other_datasets, storage)
            log.info("%s", sweep.data[data_key].task.describe_splits())
        self.data = sweep.data[data_key]

    def create_member(self, index: int) -> Member:
        config, sweep = self.run_spec.config, self.sweep
        member_class = HeadMember if config.backbone.freeze else Member
        return member_class(config, self.data, self.hardware, index, sweep.pass_counter, sweep.backbones)
