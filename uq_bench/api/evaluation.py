"""`uq_bench.evaluate` and `uq_bench.compare`."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from torch import nn

from uq_bench.api.class_mapping import align_labels
from uq_bench.api.fitting import Data, create_feature_loader, create_loaders, fit_methods
from uq_bench.api.loaders import Loader
from uq_bench.api.settings import CalibratorChoice, Choice, resolve_method, resolve_postprocessing
from uq_bench.core.errors import UserError
from uq_bench.methods.predictor import Predictor
from uq_bench.networks.user_model import Models, to_model_list
from uq_bench.pipeline.predict import compute_metrics, predict_batches
from uq_bench.records.run import MetricRecord, RunId
from uq_bench.records.splits import format_ood_name
from uq_bench.serialization.fitted import FittedPredictor

Method = str | type[Predictor]


def evaluate(
    predictor: FittedPredictor,
    test: Data,
    ood: Mapping[str, Data] | None = None,
    shifted: Mapping[str, Data] | None = None,
) -> pd.DataFrame:
    """Compute the metrics of `predictor`, as a table with the columns of `results.csv`.

    Args:
        test: Labelled in-distribution batches.
        ood: Out-of-distribution loaders by name. They need no labels.
        shifted: Labelled loaders by name. They get the same metrics as `test`.
    """
    if not isinstance(predictor, FittedPredictor):
        raise UserError("evaluate takes a predictor. Wrap a model with uq_bench.fit('vanilla', model).")
    loaders = [Loader("test", test), *_create_extra_loaders(ood, shifted)]
    align_labels(loaders, predictor.classes, predictor.provenance.label_names)
    return _compute_results([predictor], loaders)


def compare(
    methods: Sequence[Method | tuple[Method, Mapping[str, Any]]],
    model: Models,
    *,
    test: Data,
    train: Data | None = None,
    val: Data | None = None,
    calibration: Data | None = None,
    ood: Mapping[str, Data] | None = None,
    shifted: Mapping[str, Data] | None = None,
    calibrator: CalibratorChoice | list[CalibratorChoice] = None,
    scores: Choice = (),
    conformal: Choice = (),
    abstain: Mapping[str, Any] | None = None,
    classes: Sequence[str] | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Run `fit` and `evaluate` for several methods. Head-only methods share one pass over each loader.

    Args:
        methods: Names or `Predictor` subclasses, each optionally in a tuple with its options.
        model: A model or a list of models. Single-model methods use the first.
        calibrator: One, or a list. Each is fitted separately for each method. The other arguments are
            those of `fit` and `evaluate`.
    """
    if isinstance(methods, str | nn.Module) or not methods:
        raise UserError(
            "compare takes a list of methods first, such as ['vanilla', ('llla', {'link': 'mc'})]."
        )
    models = to_model_list(model)
    entries = methods.items() if isinstance(methods, Mapping) else methods
    pairs = [entry if isinstance(entry, tuple) else (entry, {}) for entry in entries]
    settings = [resolve_method(method, options, len(models)) for method, options in pairs]
    loaders = create_loaders(train=train, val=val, calibration=calibration, test=test)
    extra_loaders = _create_extra_loaders(ood, shifted)
    calibrators = (calibrator or [None]) if isinstance(calibrator, list) else [calibrator]
    postprocessings = [resolve_postprocessing(scores, conformal, choice, abstain) for choice in calibrators]
    predictors = fit_methods(settings, models, loaders, postprocessings, classes, seed, extra_loaders)
    return _compute_results(predictors, [loaders["test"], *extra_loaders])


def _create_extra_loaders(ood: Mapping[str, Data] | None, shifted: Mapping[str, Data] | None) -> list[Loader]:
    for key, sets in {"ood": ood, "shifted": shifted}.items():
        if not isinstance(sets, Mapping | None):
            raise UserError(f"{key} maps names to loaders, as in {key}={{'name': loader}}.")
    return [
        *(Loader(format_ood_name(name), batches, labelled=False) for name, batches in (ood or {}).items()),
        *(Loader(f"shifted/{name}", batches) for name, batches in (shifted or {}).items()),
    ]


def _compute_results(predictors: Sequence[FittedPredictor], loaders: Sequence[Loader]) -> pd.DataFrame:
    """Return the metrics of each predictor on each loader. `loaders[0]` is the test loader."""
    test, fitted_digests = loaders[0], predictors[0].provenance.digests
    for loader in loaders:
        for role, digests in fitted_digests.items():
            loader.overlap_filter.exclude(role, digests.view)
        if not loader.labelled:
            loader.overlap_filter.exclude("test", test.get_digests)
    results = [
        predict_batches(predictors, create_feature_loader(loader, predictors).iterate_once(), loader.name)
        for loader in loaders
    ]
    splits = [(loader.name, float("nan")) for loader in loaders]
    rows = [
        (*predictor.description.cell, *metric)
        for predictor, split_results in zip(predictors, zip(*results, strict=True), strict=True)
        for metric in compute_metrics(splits, split_results, len(predictor.classes))
    ]
    return pd.DataFrame(rows, columns=[*RunId._fields, *MetricRecord._fields])
