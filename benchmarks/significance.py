"""The level and the power of the report's tests: `python -m benchmarks.significance MEASUREMENT`.

Each trial simulates per-image outcomes, and passes them through the package's metrics and comparisons.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit, ndtr, roots_hermitenorm

from uq_bench.evaluation.classification import compute_calibration_error, compute_selective_risks
from uq_bench.evaluation.detection import auroc
from uq_bench.evaluation.means import compute_corruption_means
from uq_bench.evaluation.per_sample import PerSampleResults, compute_confidence
from uq_bench.records.run import TEST_KEY, MetricRecord, RunId, RunRecord, SplitKey, SplitRecord
from uq_bench.report.collect import FinishedRun
from uq_bench.report.comparisons import MetricColumn, PairedTestResult
from uq_bench.report.criteria import Criterion
from uq_bench.report.groups import ComparisonGroup, MethodResult
from uq_bench.report.influence import INFLUENCE_FUNCTIONS
from uq_bench.report.verdict import Outcome, decide_verdict

OOD: SplitKey = ("ood/noise", None)
CORRUPTED: SplitKey = ("corrupted/mean", None)
CORRUPTION_KINDS = ("fog", "snow")
TEST_METRICS = ("accuracy", "top5_accuracy", "nll", "brier", "ece", "aurc")
COLUMNS = {metric: (TEST_KEY, metric) for metric in TEST_METRICS} | {
    "auroc": (OOD, "auroc"),
    "corrupted accuracy": (CORRUPTED, "accuracy"),
    "corrupted ece": (CORRUPTED, "ece"),
}
EFFECT_SIZES = {
    "accuracy": 0.057,
    "top5_accuracy": 0.12,
    "nll": 0.089,
    "brier": 0.069,
    "ece": 0.06,
    "aurc": 0.111,
    "auroc": 0.027,
    "corrupted accuracy": 0.041,
    "corrupted ece": 0.042,
}
"""The loss of accuracy that moves each metric by about five standard errors, at five seeds and 450 images."""
VERDICT_LEAD = 0.056
"""The gain in accuracy that is five standard errors, at five seeds and 450 images."""
CLASS_COUNT = 20
MIN_CONFIDENCE = 0.2
LATENT_SD = 1.5
SHARED_FRACTION = 0.5
"""The fraction of each latent variable's variance that is per image, and so common to all runs."""
COPY_SD = 0.2
"""The standard deviation of the part of a latent variable that differs between near-copies."""
RUNNER_UP_FRACTIONS = np.diff(-(0.8 ** np.arange(CLASS_COUNT))) / (1 - 0.8 ** (CLASS_COUNT - 1))
"""How the probability outside the predicted class is divided between the other classes."""


@dataclass(frozen=True)
class Method:
    accuracy: float = 0.75
    overconfidence: float = 0.1
    """Mean confidence − accuracy. Every bin errs in the same direction, so the true ECE is its magnitude."""
    seed_sd: float = 0.0
    """The standard deviation of a seed's effect on the latent confidence; a tenth for `overconfidence`."""
    seed_count: int = 1
    group_size: int = 1
    """The number of near-copies of each image. They share their label, and most of every latent variable."""
    is_group_known: bool = True


@dataclass(eq=False)
class InMemoryRun(FinishedRun):
    split_outcomes: dict[SplitKey, PerSampleResults]

    def load_results(self, split_key: SplitKey) -> PerSampleResults:
        return self.split_outcomes[split_key]


def compute_confidences(latents: np.ndarray) -> np.ndarray:
    return MIN_CONFIDENCE + (1 - MIN_CONFIDENCE) * expit(latents)


@cache
def solve_latent_mean(mean_confidence: float) -> float:
    nodes, weights = roots_hermitenorm(60)
    return brentq(
        lambda mean: (
            np.average(compute_confidences(mean + LATENT_SD * nodes), weights=weights) - mean_confidence
        ),
        -20,
        20,
    )


def simulate_outcomes(
    rng: np.random.Generator, images: np.ndarray, method: Method, shift: float
) -> PerSampleResults:
    """`images` is 2 × group count: latent variables for the confidence and for the label."""
    latents = np.sqrt(SHARED_FRACTION) * images + np.sqrt(1 - SHARED_FRACTION) * rng.normal(size=images.shape)
    groups = np.arange(images.shape[1]).repeat(method.group_size)
    if method.group_size > 1:
        latents = np.sqrt(1 - COPY_SD**2) * latents[:, groups] + COPY_SD * rng.normal(size=(2, len(groups)))
    mean_confidence = method.accuracy + method.overconfidence
    confidences = compute_confidences(solve_latent_mean(mean_confidence) + shift + LATENT_SD * latents[0])
    if method.overconfidence >= 0:
        error_rates = 1 - confidences * method.accuracy / mean_confidence
    else:
        error_rates = (1 - confidences) * (1 - method.accuracy) / (1 - mean_confidence)
    quantiles = ndtr(latents[1]) / error_rates
    runner_ups = RUNNER_UP_FRACTIONS.cumsum()[:-1].searchsorted(quantiles)
    label_probs = np.where(quantiles < 1, (1 - confidences) * RUNNER_UP_FRACTIONS[runner_ups], confidences)
    squared_norms = confidences**2 + (1 - confidences) ** 2 * (RUNNER_UP_FRACTIONS @ RUNNER_UP_FRACTIONS)
    return {
        **({"group": groups} if method.group_size > 1 and method.is_group_known else {}),
        "log_odds": logit(confidences),
        "rank": np.where(quantiles < 1, runner_ups + 1, 0),
        "nll": -np.log(label_probs),
        "brier": squared_norms - 2 * label_probs + 1,
    }


def compute_tested_metrics(results: PerSampleResults) -> dict[str, float]:
    """Return `TEST_METRICS`. The untested metrics would only add to the time of a trial."""
    is_correct, means = results["rank"] == 0, ("accuracy", "top5_accuracy", "nll", "brier")
    return {name: float(INFLUENCE_FUNCTIONS[name](results).mean()) for name in means} | {
        "ece": compute_calibration_error(compute_confidence(results), is_correct),
        "aurc": float(compute_selective_risks(results["log_odds"], is_correct).mean()),
    }


def simulate_run(
    rng: np.random.Generator,
    images: np.ndarray,
    method: Method,
    run_id: RunId,
    split_keys: Sequence[SplitKey],
) -> FinishedRun:
    """`images[0]` are the test images, which the corrupted splits copy, and `images[1]` the OOD images."""
    shift, calibration_shift = method.seed_sd * rng.normal(size=2)
    method = replace(method, accuracy=method.accuracy - calibration_shift / 10)
    method = replace(method, overconfidence=method.overconfidence + calibration_shift / 10)
    outcomes = {TEST_KEY: simulate_outcomes(rng, images[0], method, shift)}
    for kind in CORRUPTION_KINDS if CORRUPTED in split_keys else ():
        outcomes[f"corrupted/{kind}", 1] = simulate_outcomes(rng, images[0], method, shift)
    image_count = images.shape[-1] * method.group_size
    results = [
        MetricRecord(*split_key, metric, value, image_count)
        for split_key, columns in outcomes.items()
        for metric, value in compute_tested_metrics(columns).items()
    ]
    results += compute_corruption_means(results, "corrupted", CORRUPTION_KINDS)
    if OOD in split_keys:
        outcomes[OOD] = simulate_outcomes(rng, images[1], Method(0.6, 0), 0)
        value = auroc(-outcomes[TEST_KEY]["log_odds"], -outcomes[OOD]["log_odds"])
        results.append(MetricRecord(*OOD, "auroc", value, image_count))
    run = RunRecord(
        cell=run_id,
        sweep="simulated",
        command="",
        config={},
        splits=[SplitRecord(name=a, severity=b, n=image_count, fingerprint=a) for a, b in outcomes],
        results=results,
        averaged=[f"corrupted/{kind}" for kind in CORRUPTION_KINDS],
    )
    return InMemoryRun(run, Path(), outcomes)


def simulate_group(
    rng: np.random.Generator, methods: Sequence[Method], image_count: int, split_keys: Sequence[SplitKey] = ()
) -> ComparisonGroup:
    images, entries = rng.normal(size=(2, 2, image_count)), []
    for index, method in enumerate(methods):
        run_ids = [RunId("data", "net", "plain", f"method{index}", "", n) for n in range(method.seed_count)]
        entries.append(
            MethodResult(
                run_ids[0], [simulate_run(rng, images, method, run_id, split_keys) for run_id in run_ids]
            )
        )
    return ComparisonGroup("simulated", entries)


def simulate_paired_tests(
    methods: Sequence[Method], image_count: int, columns: Sequence[str], trial_count: int, seed: int = 0
) -> dict[str, list[PairedTestResult]]:
    """Test the second of `methods` against the first, for each of `columns` in each trial."""
    rng = np.random.default_rng(seed)
    test_results: dict[str, list[PairedTestResult]] = {name: [] for name in columns}
    for _ in range(trial_count):
        group = simulate_group(rng, methods, image_count, [COLUMNS[name][0] for name in columns])
        for name in columns:
            test_results[name] += MetricColumn(group, *COLUMNS[name]).compare_with(group.entries[0]).values()
    return test_results


def compute_significant_rate(test_results: Sequence[PairedTestResult]) -> float:
    return float(np.mean([result.is_significant for result in test_results]))


def simulate_power(
    baseline: Method, column: str, size: float, trial_count: int, seed: int = 0
) -> tuple[float, float]:
    """Return the rate of significant differences, and the true difference in standard errors.

    The second method is less accurate by `size`. For ECE it keeps its confidence, so its ECE rises by `size`.
    """
    is_ece = column.endswith("ece")
    worse = replace(
        baseline, accuracy=baseline.accuracy - size, overconfidence=baseline.overconfidence + size * is_ece
    )
    test_results = simulate_paired_tests([baseline, worse], 450, [column], trial_count, seed)[column]
    estimates = np.array([result.difference.mean for result in test_results])
    true_difference = size if is_ece else abs(estimates.mean())
    return compute_significant_rate(test_results), float(true_difference / estimates.std(ddof=1))


def measure_level(trial_count: int) -> Iterator[str]:
    for method in (Method(), Method(seed_count=3), Method(seed_count=3, seed_sd=0.2)):
        test_results = simulate_paired_tests([method, method], 450, list(COLUMNS), trial_count)
        yield from (
            f"{method} {name}: {compute_significant_rate(test_results[name]):.2%}" for name in COLUMNS
        )


def measure_ece_level(trial_count: int) -> Iterator[str]:
    for image_count in (450, 10_000):
        for seed_count in (1, 3):
            for overconfidence in (0, 0.01, -0.03):
                methods = [Method(accuracy, overconfidence, 0, seed_count) for accuracy in (0.98, 0.67)]
                test_results = simulate_paired_tests(methods, image_count, ["ece"], trial_count)["ece"]
                rate = compute_significant_rate(test_results)
                yield f"{image_count=} {seed_count=} {overconfidence=}: {rate:.2%}"


def simulate_exclusion_rate(method: Method, method_count: int, trial_count: int) -> float:
    """Return how often any of `method_count` equal methods is not marked as a leader in accuracy."""
    rng = np.random.default_rng(0)
    groups = (simulate_group(rng, [method] * method_count, 450) for _ in range(trial_count))
    return float(
        np.mean([len(MetricColumn(group, TEST_KEY, "accuracy").leaders) < method_count for group in groups])
    )


def measure_leader_level(trial_count: int) -> Iterator[str]:
    for method in (Method(), Method(seed_count=3, seed_sd=0.2)):
        yield f"{method}: {simulate_exclusion_rate(method, 10, trial_count):.2%}"


def measure_power(trial_count: int) -> Iterator[str]:
    cases = [(0.1, name, size) for name, size in EFFECT_SIZES.items()]
    for overconfidence, name, size in [*cases, (0.03, "ece", 0.064), (0, "ece", 0.074)]:
        rate, effect_size = simulate_power(Method(0.75, overconfidence, 0, 5), name, size, trial_count)
        yield f"{overconfidence=} {name}: {rate:.2%} at {effect_size:.2f} standard errors"


def simulate_winner_rate(methods: Sequence[Method], trial_count: int, column: str = "accuracy") -> float:
    """Return how often the verdict on `column` names a sole winner."""
    rng, (key, metric) = np.random.default_rng(0), COLUMNS[column]
    groups = (simulate_group(rng, methods, 450, [key]) for _ in range(trial_count))
    verdicts = (decide_verdict(group, Criterion(column, metric, [key])) for group in groups)
    return float(np.mean([verdict is not None and not verdict.tied for verdict in verdicts]))


def simulate_verdict_power(method_count: int, trial_count: int) -> tuple[float, float]:
    """Return how often a more accurate method is the sole winner, and its lead in standard errors."""
    other, lead = Method(0.75 - VERDICT_LEAD, seed_count=5), []
    rng, criterion, win_count = np.random.default_rng(0), Criterion("accuracy", "accuracy", [TEST_KEY]), 0
    for _ in range(trial_count):
        group = simulate_group(rng, [*[other] * (method_count - 1), Method(seed_count=5)], 450)
        verdict, first, last = decide_verdict(group, criterion), group.entries[0], group.entries[-1]
        win_count += verdict is not None and verdict.outcome is Outcome.WINNER and verdict.best.entry is last
        lead.append(
            np.mean(last.get_values(TEST_KEY, "accuracy")) - np.mean(first.get_values(TEST_KEY, "accuracy"))
        )
    return win_count / trial_count, float(VERDICT_LEAD / np.std(lead, ddof=1))


def measure_verdict_level(trial_count: int) -> Iterator[str]:
    for method_count in (2, 5):
        rate = simulate_winner_rate([Method(seed_count=3, seed_sd=0.2)] * method_count, trial_count)
        yield f"{method_count=}: {rate:.2%}"


def measure_verdict_power(trial_count: int) -> Iterator[str]:
    for method_count in (2, 5):
        rate, effect_size = simulate_verdict_power(method_count, trial_count)
        yield f"{method_count=}: {rate:.2%} at {effect_size:.2f} standard errors"


def simulate_interval_coverage(
    method: Method, group_count: int, columns: Sequence[str], trial_count: int
) -> dict[str, float]:
    """Return how often the 95% interval of the difference between two equal methods contains 0."""
    test_results = simulate_paired_tests([method, method], group_count, columns, trial_count)
    return {
        name: float(
            np.mean([abs(difference.mean) <= difference.compute_half_width() for difference, _ in results])
        )
        for name, results in test_results.items()
    }


def measure_group_coverage(trial_count: int) -> Iterator[str]:
    for method in (Method(group_size=10), Method(seed_count=3, seed_sd=0.2, group_size=10)):
        rates = simulate_interval_coverage(method, 45, list(COLUMNS), trial_count)
        yield f"{method}: {', '.join(f'{name} {rate:.2%}' for name, rate in rates.items())}"


MEASUREMENTS: dict[str, Callable[[int], Iterator[str]]] = {
    "level": measure_level,
    "ece": measure_ece_level,
    "leaders": measure_leader_level,
    "power": measure_power,
    "verdict-level": measure_verdict_level,
    "verdict-power": measure_verdict_power,
    "groups": measure_group_coverage,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurement", choices=MEASUREMENTS)
    parser.add_argument("--trials", type=int, default=2000)
    arguments = parser.parse_args()
    for line in MEASUREMENTS[arguments.measurement](arguments.trials):
        print(line, flush=True)
