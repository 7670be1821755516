"""Paired tests of one metric on one split, between the entries of a comparison group."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from math import comb
from statistics import fmean
from typing import NamedTuple

import numpy as np

from uq_bench.records.run import SplitKey
from uq_bench.report.collect import FinishedRun
from uq_bench.report.groups import ComparisonGroup, MethodResult
from uq_bench.report.influence import TESTED_METRICS, Estimate, estimate_metric
from uq_bench.report.statistics import (
    SIGNIFICANCE_LEVEL,
    Difference,
    apply_holm_correction,
    estimate_paired_difference,
)
from uq_bench.report.tables import Verdict

HIGHER_IS_BETTER = ("accuracy", "top5_accuracy", "auroc")
MIN_DIFFERENCE = 5e-5
"""A paired test can detect a difference that rounds to 0.0000. A smaller difference than this is a tie."""


class PairedTestResult(NamedTuple):
    difference: Difference
    p_value: float
    """The p-value after Holm's correction for the other comparisons in the column."""

    @property
    def is_significant(self) -> bool:
        return self.p_value < SIGNIFICANCE_LEVEL and abs(self.difference.mean) >= MIN_DIFFERENCE


def get_direction(metric: str) -> int:
    """Return +1 if a higher value of `metric` is better, and −1 if a lower one is."""
    return 1 if metric in HIGHER_IS_BETTER else -1


def pair_seeds[T](first: Mapping[int, T], second: Mapping[int, T]) -> list[tuple[T, ...]]:
    """Pair the values of equal seed first. The others are independent, so they are paired in seed order."""
    seeds = sorted(first.keys() & second.keys()) + sorted(first.keys() ^ second.keys())
    ordered = ([values[seed] for seed in seeds if seed in values] for values in (first, second))
    return list(zip(*ordered, strict=False))


def estimate_difference(pairs: Sequence[Sequence[Estimate]]) -> Difference:
    """Estimate first − second, from one pair of estimates for each seed."""
    difference = estimate_paired_difference(
        np.array([first.value - second.value for first, second in pairs]),
        np.array([first.influences - second.influences for first, second in pairs]),
    )
    biases = np.mean([[estimate.residual_bias for estimate in pair] for pair in pairs], axis=0)
    return difference._replace(squared_bias=float(biases @ biases), group_count=pairs[0][0].group_count)


class MetricColumn:
    """The per-seed values of `metric` on `split_key` for each entry of `group`, and their paired tests."""

    def __init__(self, group: ComparisonGroup, split_key: SplitKey, metric: str) -> None:
        self.group, self.split_key, self.metric = group, split_key, metric
        self.values = {entry: entry.get_values(split_key, metric) for entry in group.entries}
        self.ranked = [entry for entry, values in self.values.items() if values and np.isfinite(values).all()]

    @property
    def is_testable(self) -> bool:
        return self.metric in TESTED_METRICS

    @property
    def direction(self) -> int:
        return get_direction(self.metric)

    def get_verdict(self, result: PairedTestResult) -> Verdict:
        if not result.is_significant:
            return Verdict.TIED
        return Verdict.BETTER if self.direction * result.difference.mean > 0 else Verdict.WORSE

    @cached_property
    def leaders(self) -> list[MethodResult]:
        """The best entry and those not significantly worse; empty if there is no entry to compare it with.

        The best is selected from the data, so the correction covers all pairs.
        """
        if not self.is_testable or not self.ranked:
            return []
        best = max(self.ranked, key=lambda entry: self.direction * self._average_estimates(entry))
        results = self.compare_with(best, correct_for_all_pairs=True)
        tied = [entry for entry, result in results.items() if self.get_verdict(result) != Verdict.WORSE]
        return [best, *tied] if results else []

    @property
    def has_mixed_images(self) -> bool:
        return len({self._get_split_digest(entry) for entry in self.ranked}) > 1

    def compare_with(
        self, reference: MethodResult, correct_for_all_pairs: bool = False
    ) -> dict[MethodResult, PairedTestResult]:
        """Test entry − `reference` for each entry that was evaluated on the same images as `reference`.

        With `correct_for_all_pairs`, Holm's correction counts all pairs of entries, not only those tested.
        """
        if reference not in self.ranked:
            return {}
        seed_pairs = {
            entry: self._pair_seeds(entry, reference)
            for entry in self.ranked
            if entry is not reference and self._get_split_digest(entry) == self._get_split_digest(reference)
        }
        differences = [self._estimate_difference(pairs) for pairs in seed_pairs.values()]
        family_size = comb(len(differences) + 1, 2) if correct_for_all_pairs else None
        corrected = apply_holm_correction([difference.p_value for difference in differences], family_size)
        return dict(zip(seed_pairs, map(PairedTestResult, differences, corrected), strict=True))

    def subtract_reported_values(self, entry: MethodResult, reference: MethodResult) -> float:
        """Return the mean paired difference of the `results.csv` values, in which ECE is not debiased."""
        return fmean(
            first.values[self.split_key][self.metric] - second.values[self.split_key][self.metric]
            for first, second in self._pair_seeds(entry, reference)
        )

    def _get_split_digest(self, entry: MethodResult) -> str:
        return next(iter(entry.runs_by_split[self.split_key].values())).split_digests[self.split_key]

    @cached_property
    def _estimates(self) -> dict[FinishedRun, Estimate]:
        runs = (run for entry in self.ranked for run in entry.runs_by_split[self.split_key].values())
        return {
            run: estimate_metric(run, self.split_key, self.metric, self.group.load_image_groups)
            for run in runs
        }

    def _average_estimates(self, entry: MethodResult) -> float:
        return fmean(self._estimates[run].value for run in entry.runs_by_split[self.split_key].values())

    def _pair_seeds(self, entry: MethodResult, reference: MethodResult) -> list[tuple[FinishedRun, ...]]:
        return pair_seeds(entry.runs_by_split[self.split_key], reference.runs_by_split[self.split_key])

    def _estimate_difference(self, seed_pairs: list[tuple[FinishedRun, ...]]) -> Difference:
        return estimate_difference([[self._estimates[run] for run in pair] for pair in seed_pairs])
