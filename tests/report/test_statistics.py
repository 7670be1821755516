import numpy as np
import pytest
from scipy import stats

from uq_bench.report.statistics import apply_holm_correction, estimate_paired_difference


def estimate_difference(per_image):
    """Estimate the difference from `per_image`, of shape (seed count, image count)."""
    image_count = per_image.shape[1]
    influences = (per_image - per_image.mean(1, keepdims=True)) / np.sqrt(image_count * (image_count - 1))
    return estimate_paired_difference(per_image.mean(1), influences)


def sample_crossed_effects(rng, seeds, seed_sd, image_sd, image_count=200):
    effects = seed_sd * rng.normal(size=(seeds, 1)) + image_sd * rng.normal(size=image_count)
    return effects + rng.normal(size=(seeds, image_count))


@pytest.mark.parametrize(
    ("seeds", "seed_sd", "image_sd"),
    [(3, 0, 0), (3, 0.3, 0), (3, 0, 2), (3, 0.1, 1), (3, 0.3, 2), (1, 0, 1), (10, 0.1, 1)],
)
def test_interval_coverage_is_near_95_percent(seeds, seed_sd, image_sd):
    rng = np.random.default_rng(0)
    actual = [estimate_difference(sample_crossed_effects(rng, seeds, seed_sd, image_sd)) for _ in range(3000)]
    assert (
        0.94
        <= np.mean([abs(difference.mean) <= difference.compute_half_width() for difference in actual])
        <= 0.98
    )


def test_holm_correction_controls_family_wise_error_rate():
    rng = np.random.default_rng(0)
    families = [
        [estimate_difference(sample_crossed_effects(rng, 3, 0.15, 1)).p_value for _ in range(10)]
        for _ in range(400)
    ]
    assert np.mean([min(apply_holm_correction(family)) < 0.05 for family in families]) <= 0.06


def test_zero_image_variance_matches_t_test_over_seeds():
    values = np.array([0.02, 0.035, 0.03])
    actual, expected = estimate_paired_difference(values, np.zeros((3, 5))), stats.ttest_1samp(values, 0)
    assert actual.p_value == pytest.approx(expected.pvalue)
    assert actual.mean + actual.compute_half_width() == pytest.approx(expected.confidence_interval().high)


@pytest.mark.parametrize("seeds", [1, 3])
def test_one_seed_or_copies_of_it_give_the_normal_interval_over_images(seeds):
    images = np.random.default_rng(0).normal(size=500)
    actual = estimate_difference(np.tile(images, (seeds, 1)))
    assert actual.compute_half_width() == pytest.approx(1.959964 * stats.sem(images))


def test_one_differing_image_per_seed_is_not_significant():
    assert estimate_difference(np.eye(3, 449)).p_value > 0.2


def test_identical_methods_do_not_differ():
    actual = estimate_difference(np.zeros((3, 10)))
    assert (actual.p_value, actual.compute_half_width()) == (1, 0)


def test_holm_correction_matches_known_values():
    assert apply_holm_correction([0.01, 0.04, 0.03, 0.005, 0.9]) == pytest.approx(
        [0.04, 0.09, 0.09, 0.025, 0.9]
    )
    assert apply_holm_correction([0.6, 0.7]) == [1, 1]
    assert apply_holm_correction([]) == []
    assert apply_holm_correction([0.02, 0.01], family_size=3) == pytest.approx([0.04, 0.03])
