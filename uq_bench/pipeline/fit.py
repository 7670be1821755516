"""The fit stage, of sweeps and the Python API: method, calibrator, conformal rules, scores and abstention."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, Protocol

import numpy as np
from torch import Tensor

from uq_bench.core.cache import Cache
from uq_bench.core.digests import compute_digest
from uq_bench.methods.batch import Batches
from uq_bench.methods.fittable import Fittable
from uq_bench.networks.inference import use_evaluation_mode
from uq_bench.networks.network import Network
from uq_bench.serialization.fitted import FittedPredictor

Role = Literal["train", "val", "calibration"]


class BatchSource(Protocol):
    """The images that a predictor may learn from: a sweep's splits, or a user's loaders."""

    @property
    def has_val(self) -> bool: ...

    def get_batches(self, role: Role, networks: Sequence[Network], head_only: bool) -> Batches:
        """With `head_only`, the batches need not provide their images."""


@use_evaluation_mode()
def fit_pipeline(predictor: FittedPredictor, source: BatchSource, cache: Cache) -> None:
    """Fit each component of `predictor`, or load its fitted state from `cache`.

    Each step's key extends that of the step before. The last becomes `predictor.fingerprint`.
    """
    manifest, method, calibrator = predictor.description, predictor.method, predictor.calibrator
    networks, name = method.networks, manifest.cell.method

    def get_splits(component: Fittable, readers: Sequence[Network], head_only: bool) -> list[Batches | None]:
        roles: dict[Role, bool] = {"train": component.needs_train, "val": component.uses_val(source.has_val)}
        return [
            source.get_batches(role, readers, head_only) if used else None for role, used in roles.items()
        ]

    def fit_component(
        component: Fittable,
        stage: str,
        title: str,
        identity: object,
        splits: Sequence[Batches | None],
        fit: Callable[..., None],
    ) -> str:
        identity = [identity, [None if split is None else split.fingerprint for split in splits]]
        code = [*networks[0].code, __name__, type(component).__module__]
        code += [] if stage == "scores" else predictor.list_modules(component)

        def compute() -> dict[str, np.ndarray]:
            fit(*splits)
            return to_arrays(dict(component.fitted))

        fitted = cache(stage, title, identity, code, compute)
        component.keep(fitted)
        component.to(predictor.device)
        return compute_digest(identity, *(fitted[key] for key in sorted(fitted)))

    identity = [manifest.method.model_dump(), manifest.feature_dropout, manifest.cell.seed]
    identity += [network.fingerprint for network in networks]
    splits = get_splits(method, networks, method.head_only)
    fingerprint = fit_component(method, "predictor", name, identity, splits, method.fit)

    if calibrator:

        def fit_calibrator(train: Batches | None, val: Batches | None) -> None:
            calibrator.fit(((method.predict(batch), batch) for batch in val or ()), train)

        train, _ = get_splits(calibrator, networks, calibrator.head_only)
        _, val = get_splits(calibrator, networks, predictor.head_only)
        identity = [fingerprint, manifest.model_dump(include={"calibrator"})]
        fingerprint = fit_component(
            calibrator, "predictor", f"{name} calibrator", identity, [train, val], fit_calibrator
        )

    if predictor.conformal.names:

        def fit_conformal(batches: Batches) -> None:
            predictor.conformal.fit((predictor.predict_calibrated(batch), batch) for batch in batches)

        splits = [source.get_batches("calibration", networks, predictor.head_only)]
        identity = [fingerprint, manifest.conformal]
        fingerprint = fit_component(predictor.conformal, "conformal", name, identity, splits, fit_conformal)
    predictor.fingerprint = fingerprint

    for score_name, score in predictor.scores.items():
        # A score depends on the first network alone, so the methods that share that network share its fit.
        identity = [manifest.scores["components"][score_name], networks[0].fingerprint]
        splits = get_splits(score, networks[:1], score.head_only)
        score.fingerprint = fit_component(
            score, "scores", f"{score_name} on train", identity, splits, score.fit
        )

    if (abstention := predictor.abstention).is_enabled:
        scores = {key: score for key, score in predictor.scores.items() if key == abstention.ood_score}

        def fit_abstention(batches: Batches) -> None:
            abstention.fit(
                (predictor.predict(batch, {key: score(batch) for key, score in scores.items()}), batch)
                for batch in batches
            )

        splits = [source.get_batches("calibration", networks, predictor.head_only)]
        identity = [fingerprint, manifest.abstain, [score.fingerprint for score in scores.values()]]
        fit_component(abstention, "conformal", f"{name} abstention", identity, splits, fit_abstention)


def to_arrays(tensors: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
    return {name: tensor.numpy(force=True) for name, tensor in tensors.items()}
