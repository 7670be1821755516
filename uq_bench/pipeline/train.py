"""The train stage: each network is loaded from the store, or trained and stored."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from uq_bench.config.run import RunSpec
from uq_bench.core.errors import UserError
from uq_bench.networks.network import Network
from uq_bench.pipeline.context import RunContext
from uq_bench.pipeline.fit import to_arrays
from uq_bench.pipeline.networks import Member, get_parent_config
from uq_bench.pipeline.tracking import create_curve_logger
from uq_bench.store.store import get_resume_directory
from uq_bench.training.checkpoints import load_checkpoint
from uq_bench.training.job import TrainingJob, get_cost, get_weights
from uq_bench.training.train import train_networks

log = logging.getLogger(__name__)

WEIGHT, CURVE, STATE = "weight-", "curve-", "state-"
"""The prefixes of the arrays in a network's store entry."""


def load_or_train_network(context: RunContext, index: int) -> tuple[Network, dict[str, list[float]]]:
    """Return the run's network with this index, ready to evaluate, and its training curves."""
    member, curves = _load_trained_member(context, index)
    member.network.fingerprint = member.compute_fingerprint()
    return member.network.to(context.hardware.evaluation_device).eval(), curves


def _load_trained_member(context: RunContext, index: int) -> tuple[Member, dict[str, list[float]]]:
    member, curves = context.create_member(index), {}
    network = member.network
    if member.config.requires_training:
        arrays = context.store("network", member.title, *member.key, lambda: _train_network(context, member))
        member.load_trained_weights(_select_tensors(arrays, WEIGHT))
        network.training_state = _select_tensors(arrays, STATE)
        curves = {name: values.tolist() for name, values in _select_tensors(arrays, CURVE).items()}
    return member, curves


def get_parent_run(run_spec: RunSpec) -> RunSpec | None:
    """Return a run whose networks those of `run_spec` continue from, or None if they start untrained."""
    config = get_parent_config(run_spec.config)
    return None if config is None else replace(run_spec, config=config)


def create_job(context: RunContext, member: Member, directory: Path) -> TrainingJob:
    """Return the training of `member`, from the weights of its parent if it has one."""
    network = member.create_network()
    if parent := _load_parent(context, member):
        network.load_state_dict(parent.state_dict())
    job = member.create_training_job(directory, network)
    job.curve_logger = create_curve_logger(context.run_spec, member, directory)
    return replace(job, **member.load_training_inputs(network, context.store))


def train_as_rank(run_spec: RunSpec, index: int, directory: Path) -> None:
    """Take part in the training whose checkpoints are in `directory`."""
    context = RunContext(run_spec)
    member = context.create_member(index)
    if get_resume_directory(member.get_entry_path(context.store)) != directory:
        raise UserError("A rank has other code, data or settings than the sweep started with. Run it again.")
    _run_training(context, member, directory)


def _load_parent(context: RunContext, member: Member) -> Network | None:
    """Return the trained network that `member` continues from, on the CPU."""
    if (run_spec := get_parent_run(context.run_spec)) is None:
        return None
    return _load_trained_member(RunContext(run_spec, context.sweep), member.index)[0].network


def _train_network(context: RunContext, member: Member) -> dict[str, np.ndarray]:
    """Finish the training unless its last checkpoint has, and return that checkpoint's arrays."""
    store, hardware = context.store, member.hardware
    # Even if the checkpoint is finished: the entry must record the costs of these, and ranks only load them.
    _load_parent(context, member)
    member.load_training_inputs(member.network, store)
    directory = store.prepare_resume_directory(member.get_entry_path(store))
    if not (checkpoint := load_checkpoint(directory) or {}).get("finished"):
        log.info("  Training %s: %d images", member.title, len(member.data.task.train))
        if hardware.world_size == 1:
            _run_training(context, member, directory)
        else:
            assert context.sweep.train_on_ranks
            context.sweep.train_on_ranks(context.run_spec, member.index, directory, hardware.process_count)
        checkpoint = load_checkpoint(directory) or {}
    store.override_cost(*get_cost(checkpoint))
    groups = {
        WEIGHT: to_arrays(get_weights(checkpoint)),
        STATE: to_arrays(checkpoint["training_state"]),
        CURVE: {name: np.array(values) for name, values in checkpoint["history"].items()},
    }
    return {prefix + name: array for prefix, arrays in groups.items() for name, array in arrays.items()}


def _run_training(context: RunContext, member: Member, directory: Path) -> None:
    job = create_job(context, member, directory)
    try:
        train_networks([job], member.hardware)
    except torch.OutOfMemoryError:
        raise UserError(
            f"Training {member.title} alone exceeds the GPU's memory. Lower "
            f"recipe.batch_size={member.config.recipe.batch_size}, or share it between GPUs with trainer=ddp."
        ) from None
    if job.error:
        raise job.error


def _select_tensors(arrays: dict[str, np.ndarray], prefix: str) -> dict[str, torch.Tensor]:
    names = (name for name in arrays if name.startswith(prefix))
    return {name.removeprefix(prefix): torch.from_numpy(arrays[name]) for name in names}
