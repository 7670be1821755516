"""One run from start to finish: networks → predictor → predictions → metrics → files."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from uq_bench.config.run import RunSpec
from uq_bench.core.files import remove_output, write_output
from uq_bench.data.splits import Split
from uq_bench.evaluation.means import compute_corruption_means
from uq_bench.evaluation.per_sample import PerSampleResults, write_per_sample_results
from uq_bench.networks.network import Network
from uq_bench.pipeline.context import RunContext, SweepContext
from uq_bench.pipeline.data import SplitSource
from uq_bench.pipeline.environment import describe_environment
from uq_bench.pipeline.examples import write_examples
from uq_bench.pipeline.fit import fit_pipeline
from uq_bench.pipeline.geometry import write_geometry
from uq_bench.pipeline.networks import create_network_spec
from uq_bench.pipeline.predict import compute_metrics, predict_split
from uq_bench.pipeline.tracking import log_finished_run
from uq_bench.pipeline.train import load_or_train_network
from uq_bench.records.run import PREDICTIONS_FILE, VALIDATION_FILE, CostRecord, RunRecord, SplitRecord
from uq_bench.records.splits import format_split_name
from uq_bench.report.build import write_run_files
from uq_bench.serialization.assembly import ComponentFactory, build_predictor
from uq_bench.serialization.fitted import FittedPredictor
from uq_bench.serialization.manifest import PREDICTOR_DIRECTORY, ComponentSpec, PredictorManifest
from uq_bench.store.store import DATA_STAGES

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StageOutputs:
    predictor: FittedPredictor
    curves: list[dict[str, list[float]]]
    fitting_splits: Sequence[Split]
    splits: Sequence[Split]
    results: Sequence[PerSampleResults]
    validation_results: Mapping[str, PerSampleResults]
    """By split name. The predictor may be fitted on these images, so they yield no metrics."""


def run_stages(context: RunContext) -> StageOutputs:
    """Train, fit and predict, each through the store."""
    config, data, store = context.run_spec.config, context.data, context.store
    trained = [load_or_train_network(context, index) for index in range(config.method.members)]
    predictor = create_predictor(context, [network for network, _ in trained])
    source = SplitSource(data, store, has_calibration=predictor.needs_calibration)
    fit_pipeline(predictor, source, store)
    splits = data.get_evaluation_splits(predictor.method.network)

    def predict(split: Split, with_scores: bool = True) -> PerSampleResults:
        return {**predict_split(predictor, split, store, with_scores), **data.get_sample_columns(split)}

    results = [predict(split, split is data.task.test or split.labels is None) for split in splits]
    validation_splits = data.get_validation_splits(predictor.needs_calibration)
    validation_results = {split.name: predict(split) for split in validation_splits if split}
    return StageOutputs(
        predictor,
        [curves for _, curves in trained if curves],
        source.used_splits,
        splits,
        results,
        validation_results,
    )


def create_predictor(context: RunContext, networks: Sequence[Network]) -> FittedPredictor:
    """Return the run's unfitted predictor."""
    config = context.run_spec.config
    manifest = PredictorManifest(
        cell=context.run_spec.run_id,
        classes=context.data.task.classes,
        networks=create_network_spec(config, context.data),
        feature_dropout=config.method.feature_dropout,
        method=ComponentSpec.from_config(config.method),
        calibrator=ComponentSpec.from_config(config.calibrator) if config.calibrator else None,
        scores=config.scores.model_dump(),
        conformal=config.conformal.model_dump(),
        abstain=config.abstain.model_dump(),
    )
    return build_predictor(manifest, networks, ComponentFactory(is_trusted=True))


def execute_run(run_spec: RunSpec, sweep: SweepContext) -> RunRecord:
    """Run every stage, and write the run's files."""
    context = RunContext(run_spec, sweep)
    with context.store.track_costs() as tracker:
        outputs = run_stages(context)
    costs = [cost for cost in tracker.costs.values() if cost.stage not in DATA_STAGES]
    run = _create_record(context, outputs, costs)
    logged = outputs.predictor.abstention.list_missing_image_notes()  # by `check_runs`, before training
    for line in [*(note for note in run.notes if note not in logged), _summarize_reuse(costs)]:
        log.info("  %s", line)
    write_per_sample_results(outputs.results, run_spec.directory / PREDICTIONS_FILE)
    _write_validation_results(outputs.validation_results, run_spec.directory / VALIDATION_FILE)
    write_geometry(outputs.predictor, outputs.splits[0], context.store, run_spec.directory)
    write_examples(context.data.task.test, outputs.results[0], run_spec.directory)
    outputs.predictor.save(run_spec.directory / PREDICTOR_DIRECTORY)
    write_run_files(run, run_spec.directory)
    run.write(run_spec.directory)
    log_finished_run(run, run_spec)
    return run


def _write_validation_results(results: Mapping[str, PerSampleResults], path: Path) -> None:
    remove_output(path)
    if results:
        with write_output(path) as partial:
            write_per_sample_results(results, partial)


def _create_record(context: RunContext, outputs: StageOutputs, costs: list[CostRecord]) -> RunRecord:
    data, trains, method = context.data, context.run_spec.config.requires_training, outputs.predictor.method
    keys = [(split.name, split.severity) for split in outputs.splits]
    metrics = list(compute_metrics(keys, outputs.results, len(data.task.classes)))
    training_splits = [*([data.task.train, data.ood.outliers] if trains else []), *outputs.fitting_splits]
    family, kinds = data.corruption_family
    return context.run_spec.create_record(
        environment=describe_environment(context.hardware),
        classes=data.task.classes,
        learned_from=[_create_split_record(split) for split in dict.fromkeys(training_splits) if split],
        splits=[_create_split_record(split) for split in outputs.splits],
        results=[*metrics, *compute_corruption_means(metrics, family, kinds)],
        averaged=sorted({name for name, _ in keys} & {format_split_name(family, kind) for kind in kinds}),
        imported=None if trains else method.network.fingerprint,
        weight_bytes=sum(tensor.nbytes for tensor in method.members.state_dict().values()),
        notes=[*outputs.predictor.notes(), *data.task.get_notes(), *data.ood.notes, *data.notes],
        curves=outputs.curves,
        costs=costs,
    )


def _create_split_record(split: Split) -> SplitRecord:
    return SplitRecord(name=split.name, severity=split.severity, n=len(split), fingerprint=split.fingerprint)


def _summarize_reuse(costs: Sequence[CostRecord]) -> str:
    def list_stages(reused: bool) -> str:
        counts = Counter(cost.stage for cost in costs if cost.reused == reused)
        return ", ".join(stage + f" ×{count}" * (count > 1) for stage, count in counts.items()) or "nothing"

    return f"Computed {list_stages(False)}. Reused {list_stages(True)}."
