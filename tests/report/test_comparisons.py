"""Level and power from per-image outcomes. `benchmarks.significance` runs every case with 2,000 trials."""

import numpy as np
import pytest
from scipy.stats import binom

from benchmarks.significance import (
    COLUMNS,
    EFFECT_SIZES,
    TEST_METRICS,
    Method,
    compute_significant_rate,
    simulate_exclusion_rate,
    simulate_group,
    simulate_interval_coverage,
    simulate_paired_tests,
    simulate_power,
)
from uq_bench.report.leaderboard import Leaderboard


def compute_max_rate(trial_count):
    """The rate that a test at the 5% level exceeds in one of 1,000 simulations of `trial_count` trials."""
    return binom.isf(0.001, trial_count, 0.05) / trial_count


def test_the_simulation_covers_every_tested_column():
    split_keys = [key for key, _ in COLUMNS.values()]
    sections = Leaderboard(simulate_group(np.random.default_rng(0), [Method()], 20, split_keys)).sections
    tested = {(column.split_key, column.metric) for columns in sections.values() for column in columns}
    assert tested == set(COLUMNS.values())


def test_equal_methods_with_one_seed_hold_the_level():
    results = simulate_paired_tests([Method(), Method()], 450, list(COLUMNS), 400)
    rates = {name: compute_significant_rate(results[name]) for name in COLUMNS}
    assert max(rates.values()) <= compute_max_rate(400), rates


def test_equal_methods_with_three_seeds_and_a_seed_effect_hold_the_level():
    results = simulate_paired_tests([Method(seed_count=3, seed_sd=0.2)] * 2, 450, list(COLUMNS), 200)
    rates = {name: compute_significant_rate(results[name]) for name in COLUMNS}
    assert max(rates.values()) <= compute_max_rate(200), rates


def test_unequal_numbers_of_seeds_hold_the_level():
    methods = [Method(seed_count=count, seed_sd=0.2) for count in (2, 4)]
    results = simulate_paired_tests(methods, 450, TEST_METRICS, 150)
    assert max(map(compute_significant_rate, results.values())) <= compute_max_rate(150)


@pytest.mark.parametrize("overconfidence", [0, -0.03])
@pytest.mark.parametrize(("image_count", "seed_count"), [(450, 1), (450, 3), (10_000, 1)])
def test_equal_true_ece_at_different_accuracies_holds_the_level(overconfidence, image_count, seed_count):
    methods = [Method(accuracy, overconfidence, 0, seed_count) for accuracy in (0.98, 0.67)]
    results = simulate_paired_tests(methods, image_count, ["ece"], 150)["ece"]
    assert compute_significant_rate(results) <= 0.065


def test_selecting_the_best_of_ten_equal_methods_rarely_excludes_any():
    assert simulate_exclusion_rate(Method(), 10, 300) <= 0.065


def test_intervals_cover_ten_near_copies_only_if_they_resample_groups():
    rates = simulate_interval_coverage(Method(group_size=10), 45, list(COLUMNS), 1000)
    assert min(rates.values()) >= 1 - compute_max_rate(1000), rates
    ungrouped = simulate_interval_coverage(Method(group_size=10, is_group_known=False), 45, ["nll"], 100)
    assert ungrouped["nll"] < 0.7


@pytest.mark.parametrize("column", COLUMNS)
def test_difference_of_five_standard_errors_is_detected_with_five_seeds(column):
    rate, effect_size = simulate_power(Method(seed_count=5), column, EFFECT_SIZES[column], 60)
    assert effect_size == pytest.approx(5, rel=0.25)
    assert rate >= 0.8
