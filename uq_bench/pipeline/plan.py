"""Validates the runs of a sweep before training, and finds which of their stages are stored."""

import logging
from collections.abc import Sequence
from pathlib import Path

from uq_bench.config.run import RunSpec
from uq_bench.config.unused_settings import check_unused_settings
from uq_bench.core.errors import UserError
from uq_bench.pipeline.context import RunContext, SweepContext
from uq_bench.pipeline.imported_checks import check_imported_network
from uq_bench.pipeline.run import create_predictor, run_stages
from uq_bench.pipeline.train import get_parent_run, load_or_train_network
from uq_bench.store.store import CacheMissError, ReadOnlyStore

log = logging.getLogger(__name__)


def check_runs(run_specs: Sequence[RunSpec], sweep: SweepContext) -> None:
    """Raise `UserError` for invalid data, imported weights or component combinations."""
    warnings = []
    for run_spec in (run_spec for run_spec in run_specs if run_spec.run_id.seed == run_specs[0].run_id.seed):
        try:
            warnings += check_run(RunContext(run_spec, sweep))
        except UserError as error:
            raise UserError(
                f"{error}\n(in the run {run_spec.run_id})" if len(run_specs) > 1 else error
            ) from None
    check_unused_settings(run_specs)
    for message in dict.fromkeys(warnings):
        log.warning("%s", message)


def check_run(context: RunContext) -> list[str]:
    """Raise `UserError` if the run is invalid, and return its warnings."""
    config, task, ranks = context.run_spec.config, context.data.task, context.hardware.world_size
    member = context.create_member(0)
    predictor = create_predictor(context, [member.network] * config.method.members)
    context.data.get_evaluation_splits(member.network)
    for score in predictor.scores.values():
        score.check_sizes(member.network.feature_count, member.network.class_count)
    for key, component in predictor.components.items():
        if component.needs_train:
            _ = task.train
        if component.needs_val and not len(task.val):
            name = f"method={context.run_spec.run_id.method}" if key == "method" else key
            raise UserError(f"{name} is tuned on validation images. Set dataset.val_size above 0.")
    if predictor.method.training_state_keys and not (config.method.training or config.callbacks):
        raise UserError("This method reads tensors that are collected in training. Set method.training.")
    if config.conformal.names:
        predictor.conformal.compute_rank(len(task.split_validation()[1]))
    warnings = []
    if predictor.abstention.is_enabled:
        if not (count := len(task.split_validation()[1])):
            raise UserError("abstain is calibrated on half of the validation images. Raise dataset.val_size.")
        warnings = list(predictor.abstention.describe_missing_images(count).values())
    if config.requires_training:
        member.create_training_job(Path(), member.network).validate()
        batch_size = min(config.recipe.batch_size, len(task.train))
        if config.recipe.batch_size % ranks or batch_size < 2 * ranks:
            raise UserError(
                f"A batch of {batch_size} images can't be shared equally by "
                f"{ranks} devices, at two or more each. Change recipe.batch_size or trainer.devices."
            )
    else:
        check_imported_network(load_or_train_network(context, 0)[0], config, context.data)
    return warnings


def find_missing_networks(run_specs: Sequence[RunSpec], sweep: SweepContext) -> list[tuple[RunSpec, int]]:
    """Return the first run and the member index of each distinct network that is not stored."""
    missing = {}
    for run_spec in (run_spec for run_spec in run_specs if run_spec.config.requires_training):
        for index in range(run_spec.config.method.members):
            for phase_spec in filter(None, (run_spec, get_parent_run(run_spec))):
                context = RunContext(phase_spec, sweep)
                entry_path = context.create_member(index).get_entry_path(context.store)
                if entry_path in missing or context.store.find_entry(entry_path):
                    break
                missing[entry_path] = (phase_spec, index)
    return list(missing.values())


def describe_plan(run_specs: Sequence[RunSpec]) -> str:
    sweep = SweepContext()
    check_runs(run_specs, sweep)
    trainings = [run_spec.directory for run_spec, _ in find_missing_networks(run_specs, sweep)]
    stored = [_is_stored(RunContext(run_spec, sweep)) for run_spec in run_specs]
    width = max(len(str(run_spec.run_id)) for run_spec in run_specs)
    lines = []
    for run_spec, is_stored in zip(run_specs, stored, strict=True):
        count = trainings.count(run_spec.directory)
        state = (
            "stored" if is_stored else f"trains {_format_count(count, 'network')}" if count else "to score"
        )
        lines.append(f"{run_spec.run_id!s:{width}}  {state}")
    runs, networks = _format_count(len(run_specs), "run"), _format_count(len(trainings), "network")
    total = f"{runs}, {sum(stored)} stored. {networks} will train."
    return "\n".join([*lines, total])


def _is_stored(context: RunContext) -> bool:
    context.store = ReadOnlyStore(context.store.root, context.store.ignore_code)
    try:
        run_stages(context)
    except CacheMissError:
        return False
    return True


def _format_count(number: int, noun: str) -> str:
    return f"{number} {noun}" + ("" if number == 1 else "s")
