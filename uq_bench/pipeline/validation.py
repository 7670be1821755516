"""Scores a run on validation images that none of its components is fitted on."""

from uq_bench.data.splits import StoredSplit
from uq_bench.evaluation.per_sample import compute_labelled_metrics
from uq_bench.pipeline.context import RunContext
from uq_bench.pipeline.data import SplitSource
from uq_bench.pipeline.fit import fit_pipeline
from uq_bench.pipeline.predict import predict_split
from uq_bench.pipeline.run import create_predictor
from uq_bench.pipeline.train import load_or_train_network


def get_scoring_split(context: RunContext) -> StoredSplit:
    """Return the half of the validation split that methods and calibrators are not tuned on."""
    return context.data.task.split_validation()[1]


def compute_validation_metrics(context: RunContext) -> dict[str, float]:
    """Train and fit through the store, and return the metrics of the scoring split."""
    data, store, member_count = context.data, context.store, context.run_spec.config.method.members
    networks = [load_or_train_network(context, index)[0] for index in range(member_count)]
    predictor = create_predictor(context, networks)
    fit_pipeline(predictor, SplitSource(data, store, has_calibration=True), store)
    results = predict_split(predictor, get_scoring_split(context), store, with_scores=False)
    return compute_labelled_metrics(results, len(data.task.classes))
