"""The verdict: for each criterion, the best row, the rows tied with it, and the cheapest of these.

Each row is tested against the best. The best is the sole winner if every two-sided test is significant.
That needs no correction for the number of rows: more rows give more chances to lead, but a lead must then
hold against all of them. Otherwise Holm's correction decides which rows are worse.

A test that is not significant does not show that two rows are equal. A row is therefore recommended only if
its mean is also close to the best mean, and no worse than that of any row that is excluded.
"""

import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from itertools import takewhile
from statistics import fmean

from uq_bench.records.run import SplitKey
from uq_bench.report.collect import FinishedRun
from uq_bench.report.comparisons import PairedTestResult, estimate_difference, get_direction, pair_seeds
from uq_bench.report.costs import average_costs
from uq_bench.report.criteria import Criterion, list_criteria
from uq_bench.report.findings import is_at_chance_accuracy
from uq_bench.report.groups import ComparisonGroup, MethodResult, group_by
from uq_bench.report.influence import Estimate, estimate_mean
from uq_bench.report.leaderboard import TITLES
from uq_bench.report.statistics import Difference, apply_holm_correction
from uq_bench.report.tables import format_number

SUFFICIENT_SEED_COUNT = 5
"""With this many seeds, a tie is never attributed to their number."""
ABSOLUTE_MARGIN = 0.01
RELATIVE_MARGIN = 0.1
"""A mean within the larger of these margins is close to the best. This one is a fraction of the best loss."""
PREDICTOR_DIRECTORY = "predictor"


class Outcome(StrEnum):
    WINNER = "sole winner"
    TIE = "tie"
    TOO_FEW_SEEDS = "too few seeds to tell"
    UNCOMPARED = "nothing to compare"


@dataclass(eq=False)
class Candidate:
    """A row's result for a criterion. For OOD detection, it is that of the row's best score."""

    entry: MethodResult
    metric: str
    value: float
    runs: dict[int, dict[SplitKey, FinishedRun]]
    """For each seed, the run that was evaluated on each split of the criterion."""
    score_count: int
    """The number of distinct scores that `metric` was selected from."""

    @property
    def score(self) -> str:
        return self.metric.partition("/")[2]

    @property
    def label(self) -> str:
        return f"{self.entry.label} ({self.score} score)" if self.score else self.entry.label

    @cached_property
    def has_chance_accuracy(self) -> bool:
        return is_at_chance_accuracy(self.entry)

    @property
    def first_runs(self) -> dict[SplitKey, FinishedRun]:
        """The runs of the lowest seed. Selecting the best seed would be tuning on the test set."""
        return self.runs[min(self.runs)]

    @property
    def first_run(self) -> FinishedRun:
        return next(iter(self.first_runs.values()))

    @property
    def predict_command(self) -> str:
        """The command that applies the saved predictor; empty if the run saved none."""
        directory = self.first_run.directory
        is_saved = (directory / PREDICTOR_DIRECTORY).is_dir()
        return shlex.join(["uq-bench", "predict", str(directory), "IMAGES"]) if is_saved else ""


@dataclass
class CriterionVerdict:
    criterion: Criterion
    outcome: Outcome
    best: Candidate
    tied: list[Candidate]
    """The other rows that are not significantly worse, best first."""
    close: list[Candidate]
    """The leading rows of `tied` that may be recommended."""
    cheapest: Candidate
    """The cheapest of `best` and `tied`."""
    recommended: Candidate
    """The cheapest of `best` and `close`."""
    omitted: list[MethodResult]
    """The rows without a finite result on the images that the others were compared on."""

    @property
    def inconclusive(self) -> list[Candidate]:
        """The rows of `tied` whose mean is too far from the best to recommend them."""
        return self.tied[len(self.close) :]

    def format_value(self, candidate: Candidate) -> str:
        metric, value = self.criterion.metric, format_number(candidate.value)
        if metric == "accuracy":
            return f"accuracy {value}" + " (not significantly above chance)" * candidate.has_chance_accuracy
        is_at_chance = metric == "auroc" and candidate.value <= 0.5
        return f"{TITLES[metric]} {value}" + " (no better than chance)" * is_at_chance


def decide_verdicts(group: ComparisonGroup) -> list[CriterionVerdict]:
    return list(filter(None, (decide_verdict(group, criterion) for criterion in list_criteria(group))))


def decide_verdict(group: ComparisonGroup, criterion: Criterion) -> CriterionVerdict | None:
    """Compare the rows of `group` on `criterion`. Return None if no row has a result for it."""
    if not (candidates := _rank_candidates(group, criterion)):
        return None
    best, *others = candidates
    best_estimates = _estimate_seeds(group, best) if others else {}
    differences = {
        other: estimate_difference(pair_seeds(_estimate_seeds(group, other), best_estimates))
        for other in others
    }
    direction = get_direction(criterion.metric)
    worse = _find_worse(best, differences, direction)
    # These would be worse if the variance over seeds were known to equal its estimate.
    provisional = {other: _assume_known_variance(difference) for other, difference in differences.items()}
    distant = worse | _find_worse(best, provisional, direction)
    # One seed gives no estimate of that variance, unless it is zero because no network was trained.
    untested = {
        other
        for other, difference in differences.items()
        if difference.seed_count == 1 and (_is_trained(best.entry) or _is_trained(other.entry))
    }
    tied = [other for other in others if other in untested or other not in worse]
    if untested or distant != worse:
        outcome = Outcome.TOO_FEW_SEEDS
    else:
        outcome = Outcome.TIE if tied else Outcome.WINNER if others else Outcome.UNCOMPARED
    margin = _compute_margin(best.value, direction)
    close = list(takewhile(lambda row: row not in distant and abs(row.value - best.value) <= margin, others))
    compared = {candidate.entry for candidate in candidates}
    return CriterionVerdict(
        criterion,
        outcome,
        best,
        tied,
        close,
        cheapest=min([best, *tied], key=_get_cost_key),
        recommended=min([best, *close], key=_get_cost_key),
        omitted=[entry for entry in group.entries if entry not in compared],
    )


def list_commands(verdicts: Sequence[CriterionVerdict]) -> dict[str, str]:
    """Map the label of each recommended row to the command that applies it, or else that reproduces it."""
    candidates = (verdict.recommended for verdict in reversed(verdicts))
    commands = {row.entry.label: row.predict_command or row.first_run.record.command for row in candidates}
    return dict(sorted(commands.items()))


def _rank_candidates(group: ComparisonGroup, criterion: Criterion) -> list[Candidate]:
    """Return the largest set of candidates that were evaluated on the same images, best first."""
    candidates = filter(None, (_create_candidate(entry, criterion) for entry in group.entries))
    by_images = group_by(
        candidates,
        lambda candidate: tuple(run.split_digests[key] for key, run in candidate.first_runs.items()),
    )
    direction = get_direction(criterion.metric)
    largest: list[Candidate] = max(by_images.values(), key=len, default=[])
    return sorted(largest, key=lambda row: -direction * row.value)


def _create_candidate(entry: MethodResult, criterion: Criterion) -> Candidate | None:
    by_split = {key: entry.runs_by_split.get(key, {}) for key in criterion.split_keys}
    seeds = sorted(set.intersection(*map(set, by_split.values())))
    runs = {seed: {key: by_seed[seed] for key, by_seed in by_split.items()} for seed in seeds}
    results = [run.values[key] for by_key in runs.values() for key, run in by_key.items()]
    metrics = (name for name in (results[0] if results else ()) if name.partition("/")[0] == criterion.metric)
    means = {name: fmean(values.get(name, math.nan) for values in results) for name in sorted(metrics)}
    if not (means := {name: mean for name, mean in means.items() if math.isfinite(mean)}):
        return None
    metric = max(means, key=lambda name: get_direction(criterion.metric) * means[name])
    return Candidate(entry, metric, means[metric], runs, len(set(means.values())))


def _estimate_seeds(group: ComparisonGroup, candidate: Candidate) -> dict[int, Estimate]:
    return {
        seed: estimate_mean(runs, candidate.metric, group.load_image_groups)
        for seed, runs in candidate.runs.items()
    }


def _find_worse(best: Candidate, differences: dict[Candidate, Difference], direction: int) -> set[Candidate]:
    # A row with more scores to select from has more chances to lead.
    p_values = [
        difference.p_value * max(best.score_count / other.score_count, 1)
        for other, difference in differences.items()
    ]

    def select_worse(values: Sequence[float]) -> set[Candidate]:
        return {
            other
            for (other, difference), p_value in zip(differences.items(), values, strict=True)
            if PairedTestResult(difference, p_value).is_significant and direction * difference.mean < 0
        }

    worse = select_worse(p_values)
    return worse if len(worse) == len(differences) else select_worse(apply_holm_correction(p_values))


def _compute_margin(best_value: float, direction: int) -> float:
    """Return the largest difference from `best_value` that is close. The loss of a rate is 1 − rate."""
    return max(ABSOLUTE_MARGIN, RELATIVE_MARGIN * (1 - best_value if direction > 0 else best_value))


def _assume_known_variance(difference: Difference) -> Difference:
    if difference.seed_count >= SUFFICIENT_SEED_COUNT:
        return difference
    total_variance = difference.seed_variance + difference.image_variance
    return difference._replace(seed_variance=0.0, image_variance=total_variance)


def _is_trained(entry: MethodResult) -> bool:
    return not entry.is_imported and entry.name.dataset != "external"


def _get_cost_key(candidate: Candidate) -> tuple[float, ...]:
    """Order by counts first, because measured times are noisy."""
    costs = average_costs(candidate.entry)
    return (
        costs.prediction_passes_per_image,
        costs.training_passes + costs.fitting_passes,
        costs.storage_mb,
        costs.training_seconds + costs.fitting_seconds,
    )
