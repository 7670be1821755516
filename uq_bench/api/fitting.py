"""`uq_bench.fit`."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations, product
from typing import Any

from torch import nn

from uq_bench.api.batches import FeatureLoader, LoaderSource
from uq_bench.api.class_mapping import align_labels
from uq_bench.api.loaders import Loader
from uq_bench.api.models import count_classes, get_default_classes, prepare_model
from uq_bench.api.overlap import validate_distinct_sources
from uq_bench.api.settings import (
    CalibratorChoice,
    Choice,
    MethodSettings,
    Postprocessing,
    resolve_method,
    resolve_postprocessing,
)
from uq_bench.core.cache import MemoryCache
from uq_bench.core.errors import UserError
from uq_bench.methods.fittable import Fittable
from uq_bench.methods.predictor import Predictor
from uq_bench.networks.inference import use_evaluation_mode
from uq_bench.networks.user_model import Models, UserModelAdapter, to_model_list
from uq_bench.pipeline.fit import fit_pipeline
from uq_bench.records.run import RunId
from uq_bench.serialization.assembly import ComponentFactory, build_predictor
from uq_bench.serialization.fitted import FittedPredictor
from uq_bench.serialization.manifest import PredictorManifest, UserModelSpec

log = logging.getLogger(__name__)

Data = Iterable[Any]
"""Batches of (images, labels)."""


def fit(
    method: str | type[Predictor],
    model: Models,
    train: Data | None = None,
    val: Data | None = None,
    *,
    calibration: Data | None = None,
    calibrator: CalibratorChoice = None,
    scores: Choice = (),
    conformal: Choice = (),
    abstain: Mapping[str, Any] | None = None,
    classes: Sequence[str] | None = None,
    seed: int = 0,
    **options: Any,
) -> FittedPredictor:
    """Fit an uncertainty method to a copy of a trained model.

    Args:
        method: A name in conf/method/, or a `Predictor` subclass.
        model: Maps a batch of N inputs to N × K logits. An ensemble takes a list of models.
        train: Batches of (images, labels) for the components that set `needs_train`.
        val: Batches for tuning the method and fitting the calibrator.
        calibration: Batches for the thresholds of `conformal` and `abstain`.
        calibrator: A name in conf/calibrator/ or a `Calibrator` subclass, or a tuple of one and its options.
        scores: The OOD scores to add.
        conformal: The conformal rules to add.
        abstain: The settings of the `abstain` config section, such as `{"max_risk": 0.05}`.
        classes: The K class names, in the order of the logits.
        seed: The random seed of methods that sample.
        options: Overrides of conf/method/<method>.yaml.
    """
    models = to_model_list(model)
    settings = resolve_method(method, options, len(models))
    loaders = create_loaders(train=train, val=val, calibration=calibration)
    postprocessing = resolve_postprocessing(scores, conformal, calibrator, abstain)
    return fit_methods([settings], models, loaders, [postprocessing], classes, seed)[0]


def create_loaders(**sources: Data | None) -> dict[str, Loader]:
    return {name: Loader(name, batches) for name, batches in sources.items() if batches is not None}


@use_evaluation_mode()
def fit_methods(
    methods: Sequence[MethodSettings],
    models: Sequence[nn.Module],
    loaders: Mapping[str, Loader],
    postprocessings: Sequence[Postprocessing],
    classes: Sequence[str] | None,
    seed: int,
    other_loaders: Sequence[Loader] = (),
) -> list[FittedPredictor]:
    """Fit `methods` with one shared copy of `models`, and one backbone pass over each loader.

    Each method is fitted with each of `postprocessings`, which differ only in their calibrator.
    The labels of `other_loaders`, which are only evaluated, are aligned with those of `loaders`.
    """
    examples = next((loader.peek_images() for loader in loaders.values()), None)
    calibrated = max(postprocessings, key=lambda postprocessing: bool(postprocessing.calibrator))
    copies = [prepare_model(model, examples, methods, calibrated) for model in models]
    dummy_input = None if examples is None else examples.new_empty(0, *examples.shape[1:])
    class_count = count_classes(copies, classes)
    names = [str(name) for name in (get_default_classes(copies, class_count) if classes is None else classes)]
    label_names = align_labels([*loaders.values(), *other_loaders], names)
    if classes is None and label_names:
        names = label_names

    def create_predictor(settings: MethodSettings, postprocessing: Postprocessing) -> FittedPredictor:
        count = len(copies) if settings.predictor_class.takes_members or len(methods) == 1 else 1
        dropout = settings.feature_dropout
        networks = [
            UserModelAdapter(
                copy.model, copy.head_name, class_count, dummy_input, dropout, copy.has_eval_dropout
            )
            for copy in copies[:count]
        ]
        for index, network in enumerate(networks):
            network.fingerprint = f"model {index}"
        variant = f"{postprocessing.variant} {settings.variant}".strip()
        manifest = PredictorManifest(
            cell=RunId("", type(copies[0].model).__name__, "plain", settings.name, variant, seed),
            classes=names,
            networks=UserModelSpec(
                heads=[network.head_name for network in networks],
                shape=None if dummy_input is None else list(dummy_input.shape[1:]),
                dtype=None if dummy_input is None else str(dummy_input.dtype).removeprefix("torch."),
            ),
            feature_dropout=dropout,
            method=settings.spec,
            calibrator=postprocessing.calibrator,
            scores=postprocessing.scores,
            conformal=postprocessing.conformal,
            abstain=postprocessing.abstain,
        )
        factory = ComponentFactory([settings.predictor_class, *postprocessing.user_classes], is_trusted=True)
        return build_predictor(manifest, networks, factory)

    predictors = [create_predictor(*pair) for pair in product(methods, postprocessings)]
    for predictor in predictors:
        _check_loaders(predictor, loaders)
    # The model was trained on `train` even if no method reads it. An unused `val` cannot leak.
    components = [component for predictor in predictors for component in predictor.components.values()]
    uses_val = any(component.uses_val("val" in loaders) for component in components)
    used_loaders = {name: loader for name, loader in loaders.items() if name != "val" or uses_val}
    validate_distinct_sources({name: loader.source for name, loader in used_loaders.items()})
    fitted_loaders = {name: loader for name, loader in used_loaders.items() if name != "test"}
    for earlier, later in combinations(fitted_loaders.values(), 2):
        later.overlap_filter.exclude(earlier.name, earlier.get_digests)
    feature_loaders = {name: create_feature_loader(loader, predictors) for name, loader in loaders.items()}
    _prefetch_loaders(components, feature_loaders)
    cache = MemoryCache()
    for predictor in predictors:
        fit_pipeline(predictor, LoaderSource(feature_loaders, cache), cache)
        if predictor.abstention.has_infinite_threshold:
            log.warning("%s", " ".join(predictor.abstention.notes()))
    for predictor in predictors:
        predictor.provenance.label_names = label_names
        predictor.provenance.digests = {name: loader.get_digests() for name, loader in fitted_loaders.items()}
    return predictors


def create_feature_loader(loader: Loader, predictors: Sequence[FittedPredictor]) -> FeatureLoader:
    networks = max((predictor.method.networks for predictor in predictors), key=len)
    needs_images = not all(predictor.head_only for predictor in predictors)
    return FeatureLoader(loader, networks, len(predictors[0].classes), needs_images)


def _prefetch_loaders(components: Sequence[Fittable], loaders: Mapping[str, FeatureLoader]) -> None:
    """Read `train`, then `val`, so that overlap detection does not consume or repeat their only pass."""
    readers = {
        "train": [component for component in components if component.needs_train],
        "val": [component for component in components if component.uses_val("val" in loaders)],
    }
    for name, role_readers in readers.items():
        if role_readers:
            loaders[name].prefetch(needs_features=any(reader.head_only for reader in role_readers))


def _check_loaders(predictor: FittedPredictor, loaders: Mapping[str, Loader]) -> None:
    for key, component in predictor.components.items():
        name = predictor.description.cell.method if key == "method" else key
        if component.needs_train and "train" not in loaders:
            raise UserError(f"{name} is fitted on training images. Pass train=.")
        if component.needs_val and "val" not in loaders:
            alternative = ", or a number as prior_precision" if hasattr(component, "prior_precision") else ""
            raise UserError(f"{name} is tuned on validation images. Pass val={alternative}.")
    if predictor.needs_calibration and "calibration" not in loaders:
        raise UserError("Conformal sets and abstention need a separate calibration set. Pass calibration=.")
    if "calibration" in loaders and not predictor.needs_calibration:
        raise UserError(
            "calibration= needs a conformal rule or abstention. Pass conformal=['aps'] or "
            "abstain={'max_risk': 0.05}, or use val=."
        )
