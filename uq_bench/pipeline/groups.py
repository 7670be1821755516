"""Groups a sweep's missing networks, and trains each group concurrently on one device."""

import gc
import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, suppress

import torch
from filelock import Timeout

from uq_bench.config.run import RunSpec
from uq_bench.core.digests import compute_digest
from uq_bench.pipeline.context import RunContext, SweepContext
from uq_bench.pipeline.networks import Member
from uq_bench.pipeline.train import create_job, get_parent_run, load_or_train_network
from uq_bench.store.store import Store, create_entry_lock, get_resume_directory
from uq_bench.training.checkpoints import load_checkpoint
from uq_bench.training.train import train_networks

log = logging.getLogger(__name__)

MAX_AUTO_GROUP_SIZE = 8
SATURATING_VALUE_COUNT = MAX_AUTO_GROUP_SIZE * 128 * 3 * 32 * 32
"""Input values in one step of a whole group. More networks would not raise an H100's throughput."""

type NetworkGroup = Sequence[tuple[RunSpec, int]]
"""Each network as a run that needs it, and its member index there."""


def group_networks(
    networks: NetworkGroup, sweep: SweepContext, worker_count: int = 1, requests_gpus: bool = False
) -> list[NetworkGroup]:
    """Partition `networks` into groups of similar size that share their trainer settings and store.

    Args:
        worker_count: Groups are made smaller rather than leave one of these workers idle.
        requests_gpus: The groups will train on GPUs, even if this machine has none.
    """
    compatible = defaultdict(list)
    for run_spec, index in networks:
        config, max_size = run_spec.config, get_max_group_size(RunContext(run_spec, sweep), requests_gpus)
        settings = [section.model_dump() for section in (config.trainer, config.paths, config.store)]
        compatible[compute_digest(settings), max_size].append((run_spec, index))
    groups: list[NetworkGroup] = []
    for (_, max_size), members in compatible.items():
        count = min(worker_count * math.ceil(len(members) / (max_size * worker_count)), len(members))
        groups += [members[len(members) * i // count : len(members) * (i + 1) // count] for i in range(count)]
    return groups


def train_group(group: NetworkGroup, sweep: SweepContext) -> None:
    """Train and store the networks. One that fails beside others is left to its runs, which report why."""
    # Networks that continue from another follow those that start untrained, which include their parents.
    initial = {}
    for run_spec, index in group:
        context = RunContext(get_parent_run(run_spec) or run_spec, sweep)
        initial[context.create_member(index).get_entry_path(context.store)] = (context.run_spec, index)
    _train_phase(list(initial.values()), sweep)
    if continued := [(run_spec, index) for run_spec, index in group if get_parent_run(run_spec)]:
        _train_phase(continued, sweep)


def _train_phase(group: NetworkGroup, sweep: SweepContext) -> None:
    contexts = [(RunContext(run_spec, sweep), index) for run_spec, index in group]
    if len(group) == 1:
        load_or_train_network(*contexts[0])
        return
    store = contexts[0][0].store
    members = [(context, context.create_member(index)) for context, index in contexts]
    _train_within_memory(members, store)
    for context, member in members:
        if _is_trained(member, store):
            load_or_train_network(context, member.index)


def get_max_group_size(context: RunContext, requests_gpus: bool = False) -> int:
    """Resolve `trainer.concurrent_networks` for the networks of this run."""
    config, hardware, task = context.run_spec.config, context.hardware, context.data.task
    if hardware.world_size > 1 or config.callbacks or not config.requires_training:
        return 1
    if isinstance(config.trainer.concurrent_networks, int):
        return config.trainer.concurrent_networks
    if not (requests_gpus or hardware.training_device.type == "cuda"):
        return 1
    if config.backbone.freeze:
        return MAX_AUTO_GROUP_SIZE
    if task.train.is_streamed:
        return 1
    value_count = config.recipe.batch_size * math.prod(task.shape)
    return min(max(SATURATING_VALUE_COUNT // value_count, 1), MAX_AUTO_GROUP_SIZE)


def _train_within_memory(members: Sequence[tuple[RunContext, Member]], store: Store) -> None:
    """Train `members` at once or, if the GPU's memory runs out, each half of them in turn."""
    try:
        _train_concurrently(members, store)
        return
    except torch.OutOfMemoryError:
        log.info("  Out of GPU memory with %d networks at once", len(members))
    except Exception as error:  # a user's component may raise anything, and must fail its own runs only
        log.info("  Concurrent training stopped (%s). Each network resumes alone", error)
        return
    gc.collect()  # outside the handler, whose traceback holds the tensors
    torch.cuda.empty_cache()
    if len(members) > 1:
        _train_within_memory(members[: len(members) // 2], store)
        _train_within_memory(members[len(members) // 2 :], store)


def _train_concurrently(members: Sequence[tuple[RunContext, Member]], store: Store) -> None:
    """Leave a finished checkpoint for each member, unless it diverges or another process holds its lock."""
    with ExitStack() as locks:
        jobs = []
        for context, member in members:
            entry = member.get_entry_path(store)
            entry.parent.mkdir(parents=True, exist_ok=True)
            with suppress(Timeout):
                locks.enter_context(create_entry_lock(entry).acquire(timeout=0))
                if not store.find_entry(entry):
                    directory = store.prepare_resume_directory(entry)
                    if not _is_trained(member, store):
                        log.info("  Training %s: %d images", member.title, len(member.data.task.train))
                        jobs.append(create_job(context, member, directory))
        if jobs:
            train_networks(jobs, members[0][0].hardware)


def _is_trained(member: Member, store: Store) -> bool:
    checkpoint = load_checkpoint(get_resume_directory(member.get_entry_path(store)))
    return bool(checkpoint and checkpoint.get("finished"))
