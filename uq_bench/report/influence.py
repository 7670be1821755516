"""The sampling variance of a metric from its influence function, without resampling.

To first order a metric is the mean of one value per image, its influence. Its sampling variance is therefore
that of a mean, and two methods can be paired per image. Where images form groups, the influences of a group
are summed, which gives the variance of resampling whole groups.
"""

import math
from collections.abc import Callable, Mapping
from statistics import fmean
from typing import NamedTuple

import numpy as np

from uq_bench.evaluation.per_sample import SCORE, PerSampleResults
from uq_bench.records.run import TEST_KEY, SplitKey
from uq_bench.report.collect import FinishedRun
from uq_bench.report.debiased_ece import estimate_debiased_ece
from uq_bench.report.statistics import compute_effective_count

GroupLoader = Callable[[FinishedRun, SplitKey], np.ndarray | None]
"""Returns the group code of each image of a run's split, or None for independent images."""


class Estimate(NamedTuple):
    """One run's contribution to a test of one metric."""

    value: float
    influences: np.ndarray
    """Centred and scaled, so that the sum of their squares is the sampling variance of `value`."""
    residual_bias: float = 0.0
    group_count: float = math.inf
    """The smallest effective number of groups in any of the splits."""


def _is_correct(results: PerSampleResults) -> np.ndarray:
    return results["rank"] == 0


def _compute_aurc_influences(results: PerSampleResults) -> np.ndarray:
    """Return the influence of each image on AURC, of shape (image count,).

    An error contributes at every coverage that includes it, and every image increases the rank of later
    errors. Images of equal confidence share their errors, as in the metric, so their order has no effect.
    """
    errors, ranks = ~_is_correct(results), np.arange(1, len(results["rank"]) + 1)
    _, tie_indices, tie_sizes = np.unique(-results["log_odds"], return_inverse=True, return_counts=True)

    def average_tail_sums(values: np.ndarray) -> np.ndarray:
        tail_sums = np.cumsum(values[::-1])[::-1]
        return (np.add.reduceat(tail_sums, tie_sizes.cumsum() - tie_sizes) / tie_sizes)[tie_indices]

    shared_errors = np.repeat(np.bincount(tie_indices, errors) / tie_sizes, tie_sizes)
    return errors * average_tail_sums(1 / ranks) - average_tail_sums(shared_errors / ranks)


INFLUENCE_FUNCTIONS: dict[str, Callable[[PerSampleResults], np.ndarray]] = {
    "accuracy": _is_correct,
    "top5_accuracy": lambda results: results["rank"] < 5,
    "nll": lambda results: results["nll"],
    "brier": lambda results: results["brier"],
    "aurc": _compute_aurc_influences,
}
TESTED_METRICS = (*INFLUENCE_FUNCTIONS, "ece", "auroc")


def compute_placements(id_scores: np.ndarray, ood_scores: np.ndarray) -> list[np.ndarray]:
    """Return DeLong's placement values, the influences on AUROC, for `id_scores` and for `ood_scores`.

    An image's placement is the fraction of the other sample that it is ranked correctly against.
    """

    def compute_fraction_below(values: np.ndarray, others: np.ndarray) -> np.ndarray:
        order, others, fractions = np.argsort(values), np.sort(others), np.empty(len(values))
        below, not_above = (others.searchsorted(values[order], side) for side in ("left", "right"))
        fractions[order] = (below + not_above) / (2 * len(others))
        return fractions

    return [compute_fraction_below(id_scores, ood_scores), 1 - compute_fraction_below(ood_scores, id_scores)]


def estimate_metric(
    finished: FinishedRun, split_key: SplitKey, metric: str, load_groups: GroupLoader = lambda *_: None
) -> Estimate:
    """Return the value of `metric` and its influences. The value is as in `results.csv`; ECE is debiased."""
    return estimate_mean(dict.fromkeys(finished.list_split_keys(split_key), finished), metric, load_groups)


def estimate_mean(runs: Mapping[SplitKey, FinishedRun], metric: str, load_groups: GroupLoader) -> Estimate:
    """Return the mean of `metric` over the splits in `runs`, and its influences.

    Shifted splits of equal size transform the same images, so their influences are added row by row. That is
    also unbiased for unrelated images, whose influences are uncorrelated.
    """
    name, _, score = metric.partition("/")
    values, biases, group_count = [], [], math.inf
    totals: dict[tuple[int, int, int], np.ndarray] = {}
    for key, run in runs.items():
        results, groups = run.load_results(key), load_groups(run, key)
        value, bias = run.values[key][metric], 0.0
        if name == "auroc":
            columns = (run.load_results(TEST_KEY), results)
            placements = compute_placements(*(-c[SCORE + score] if score else c["log_odds"] for c in columns))
            samples = list(zip(placements, (load_groups(run, TEST_KEY), groups), strict=True))
        elif name == "ece":
            value, bias, influences = estimate_debiased_ece(results, groups)
            samples = [(influences, groups)]
        else:
            samples = [(INFLUENCE_FUNCTIONS[name](results), groups)]
        values.append(value)
        biases.append(bias)
        for index, (influences, codes) in enumerate(samples):
            scaled = _scale_influences(influences, codes) / len(runs)
            sample_key = (index, len(influences), len(scaled))
            totals[sample_key] = totals.get(sample_key, 0) + scaled
            if codes is not None:
                group_count = min(group_count, compute_effective_count(codes))
    return Estimate(fmean(values), np.concatenate(list(totals.values())), fmean(biases), group_count)


def _scale_influences(influences: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Centre `influences`, sum them in each group, and divide by √(n · (n − group size)) for n images."""
    centred, image_count = influences - influences.mean(dtype=np.float64), len(influences)
    if groups is None:
        return centred / math.sqrt(image_count * max(image_count - 1, 1))
    _, indices, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return np.bincount(indices, centred) / np.sqrt(image_count * np.maximum(image_count - sizes, 1))
