"""Per-image decisions with finite-sample guarantees, for images exchangeable with the calibration images.

abstain   P(error rate among the accepted images > max_risk) ≤ delta   (Geifman and El-Yaniv, 2017)
is_ood    P(an in-distribution image is flagged) ≤ false_alarm_rate    (a conformal p-value)
"""

import math
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import betaincinv, expit
from torch import Tensor

from uq_bench.core.errors import UserError
from uq_bench.methods.batch import Batch
from uq_bench.methods.fittable import Fittable
from uq_bench.methods.prediction import Prediction
from uq_bench.networks.attack import compute_top_log_odds
from uq_bench.postprocessing.defaults import DEFAULT_FALSE_ALARM_RATE

MAX_CANDIDATE_COUNT = 20
LOG_ODDS_MARGIN = 1e-4
"""Added to each candidate threshold, so that rounding in another runtime does not accept tied images."""
SAMPLE_FACTORS = np.geomspace(1.05, 1000, 140)
THRESHOLD_NAMES = ("log_odds", "ood_threshold")
METHOD_SCORES = ("entropy", "mutual_information")


class RiskThreshold(NamedTuple):
    """The accepted images are those above `log_odds`, which is infinite if no candidate meets `max_risk`."""

    log_odds: float
    risk_bound: float
    """The bound of the selected candidate, or else the lowest bound."""
    accepted_count: int
    required_count: float
    """The estimated number of calibration images with which a candidate meets `max_risk`, or infinity."""


def compute_risk_bound(error_count: np.ndarray, count: np.ndarray, level: float) -> np.ndarray:
    """Return the Clopper–Pearson upper bound on an error rate: BetaQuantile(1 − level; e + 1, m − e)."""
    return np.where(error_count < count, betaincinv(error_count + 1, count - error_count, 1 - level), 1.0)


def fit_rejection_threshold(
    log_odds: np.ndarray, is_error: np.ndarray, max_risk: float, delta: float
) -> RiskThreshold:
    """Return the lowest candidate threshold whose risk bound is at most `max_risk`.

    The candidates are the order statistics of the N `log_odds` that accept 100%, 95%, ..., 5%. Given one,
    the images above it are an i.i.d. sample of all such images, so their error count is binomial, also with
    ties. The first G candidates are tested at the level `delta` / G each. G depends only on N: it excludes
    the candidates that would fail even without an error.
    """
    order, ranks = np.argsort(-log_odds), np.arange(1, MAX_CANDIDATE_COUNT + 1)
    descending = np.append(log_odds[order], -np.inf)
    nominal_counts = np.ceil(len(order) * ranks[::-1] / MAX_CANDIDATE_COUNT).astype(int)
    thresholds = descending[nominal_counts] + LOG_ODDS_MARGIN
    counts = np.searchsorted(-descending, -thresholds)
    error_counts = np.append(0, is_error[order].cumsum())[counts]

    tested_count = max(int(np.sum((1 - max_risk) ** nominal_counts <= delta / ranks)), 1)
    bounds = compute_risk_bound(error_counts, counts, delta / tested_count)[:tested_count]
    index = np.argmin(np.maximum(bounds, max_risk))
    if bounds[index] <= max_risk:
        return RiskThreshold(thresholds[index], bounds[index], counts[index], len(order))
    # Scale the sample at constant error rates until any candidate passes.
    scaled_bounds = compute_risk_bound(
        np.outer(SAMPLE_FACTORS, error_counts), np.outer(SAMPLE_FACTORS, counts), delta / MAX_CANDIDATE_COUNT
    )
    factor = SAMPLE_FACTORS[scaled_bounds.min(1) <= max_risk].min(initial=np.inf)
    return RiskThreshold(math.inf, bounds[index], 0, np.ceil(factor * len(order)))


def fit_ood_threshold(scores: np.ndarray, false_alarm_rate: float) -> float:
    """Return the ⌊α(N + 1)⌋-th largest of N `scores`, or infinity if that rank is 0.

    A score s exceeds it if and only if its p-value (1 + #{scores ≥ s}) / (N + 1) is at most α.
    """
    rank = min(math.floor(round(false_alarm_rate * (len(scores) + 1), 9)), len(scores))
    return float(np.sort(scores)[-rank]) if rank else math.inf


class Abstention(Fittable):
    """Maps the top class's log-odds and the scores of N images to the N booleans `abstain` and `is_ood`.

    Args:
        max_risk: The bound on the error rate among accepted images. None disables `abstain`.
        delta: The probability, over calibration sets, that the bound is violated.
        ood_score: The score that `is_ood` thresholds. None means `entropy`.
        false_alarm_rate: The expected fraction of in-distribution images with `is_ood`. None means 0.05.
            `is_ood` is disabled if both this and `ood_score` are None.
    """

    def __init__(
        self,
        *,
        max_risk: float | None = None,
        delta: float = 0.05,
        ood_score: str | None = None,
        false_alarm_rate: float | None = None,
    ) -> None:
        super().__init__()
        self.max_risk, self.delta = max_risk, delta
        self.ood_score = ood_score or ("entropy" if false_alarm_rate else None)
        self.false_alarm_rate = false_alarm_rate or DEFAULT_FALSE_ALARM_RATE
        self.is_enabled = bool(self.max_risk or self.ood_score)

    def check_score(self, available_names: Collection[str]) -> None:
        """Raise `UserError` unless `ood_score` is None or one of `available_names`."""
        if self.ood_score and self.ood_score not in available_names:
            raise UserError(
                f"abstain.ood_score={self.ood_score} is not a score of this predictor. Choose one of "
                f"{', '.join(available_names)}, or add an OOD score to scores.names (scores= in Python)."
            )

    def fit(self, calibration: Iterable[tuple[Prediction, Batch]]) -> None:
        """Fit the thresholds. The predictor must not have been tuned on `calibration`."""
        parts = []
        for prediction, batch in calibration:
            self.check_score(prediction.scores)
            log_odds = compute_top_log_odds(prediction.log_probs.double())
            score = prediction.scores[self.ood_score] if self.ood_score else log_odds
            assert batch.labels is not None
            is_error = prediction.log_probs.argmax(1) != batch.labels
            parts.append(torch.stack([log_odds, is_error.double(), score.double()]).numpy(force=True))
        columns = np.concatenate(parts, axis=1)
        if np.isnan(columns).any():
            raise UserError(
                "The predictions for the calibration images contain NaN. Check the model and its inputs."
            )
        values: dict[str, float] = {"calibration_count": columns.shape[1]}
        if self.max_risk:
            values |= fit_rejection_threshold(columns[0], columns[1], self.max_risk, self.delta)._asdict()
        if self.ood_score:
            values["ood_threshold"] = fit_ood_threshold(columns[2], self.false_alarm_rate)
        self.keep({name: np.array(value, dtype=np.float64) for name, value in values.items()})

    @property
    def has_infinite_threshold(self) -> bool:
        """Whether the fitted predictor abstains on every image, or can flag none. `notes` has the cause."""
        return any(name in self.fitted and self.fitted[name].isposinf() for name in THRESHOLD_NAMES)

    def forward(self, log_odds: Tensor, scores: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return the enabled decisions by name. The comparisons are negated, so that NaN gives True."""
        decisions = {}
        if self.max_risk:
            decisions["abstain"] = ~(log_odds.double() > self.fitted["log_odds"])
        if self.ood_score:
            decisions["is_ood"] = ~(scores[self.ood_score].double() <= self.fitted["ood_threshold"])
        return decisions

    def describe_missing_images(self, count: int) -> dict[str, str]:
        """Return a message for each decision that `count` calibration images cannot support at all."""
        requirements = {}
        if self.max_risk:
            setting = f"max_risk={self.max_risk:g} at abstain.delta={self.delta:g}"
            min_count = math.log(self.delta) / math.log1p(-self.max_risk)
            requirements["abstain"] = (setting, min_count, "abstains on every image")
        if self.ood_score:
            setting = f"false_alarm_rate={self.false_alarm_rate:g}"
            requirements["is_ood"] = (setting, 1 / self.false_alarm_rate - 1, "flags no image as OOD")
        return {
            name: f"abstain.{setting} needs {required_count} or more calibration images, not {count}, so the "
            f"predictor {consequence}. Raise it, or add images: a sweep uses half of dataset.val_size."
            for name, (setting, min_count, consequence) in requirements.items()
            if count < (required_count := math.ceil(round(min_count, 6)))
        }

    def list_missing_image_notes(self) -> list[str]:
        """Return those of `notes` that follow from the image count alone, and so are known before `fit`."""
        count = int(self.fitted["calibration_count"]) if self.is_enabled else 0
        return list(self.describe_missing_images(count).values())

    def notes(self) -> list[str]:
        if not self.is_enabled:
            return []
        count, notes = int(self.fitted["calibration_count"]), {}
        if self.max_risk:
            notes["abstain"] = self._describe_risk_threshold(count)
        if self.ood_score:
            notes["is_ood"] = (
                f"OOD flag: {self.ood_score} above {float(self.fitted['ood_threshold']):.6g}, for a "
                f"false-alarm rate of at most {self.false_alarm_rate:g} on {count} calibration images."
            )
        return list((notes | self.describe_missing_images(count)).values())

    def _describe_risk_threshold(self, count: int) -> str:
        log_odds, bound, accepted_count, required_count = (
            float(self.fitted[name]) for name in RiskThreshold._fields
        )
        if accepted_count:
            return (
                f"Abstention: accepts confidence above {expit(log_odds):.6g} (log-odds {log_odds:.4g}), or "
                f"{accepted_count:.0f} of {count} calibration images. Their risk bound is {bound:.3g}, for "
                f"abstain.max_risk={self.max_risk:g} at abstain.delta={self.delta:g}."
            )
        advice = (
            f"At these error rates it needs about {required_count:.0f} calibration images, not {count}."
            if math.isfinite(required_count)
            else "Even the most confident images have too many errors. Raise abstain.max_risk."
        )
        return (
            f"No threshold meets abstain.max_risk={self.max_risk:g} (the lowest bound is {bound:.3g}), so "
            f"the predictor abstains on every image. {advice}"
        )
