import numpy as np
import pytest

from uq_bench.evaluation.chance import compute_agreement


def compute_stop_rate(class_frequencies, image_count, skill):
    """Each prediction is the label with probability `skill`, and otherwise an independent draw."""
    generator, shape = np.random.default_rng(0), (300, image_count)
    labels, guesses = generator.choice(len(class_frequencies), (2, *shape), p=class_frequencies)
    predictions = np.where(generator.random(shape) < skill, labels, guesses)
    return np.mean(
        [compute_agreement(*pair).is_near_chance for pair in zip(predictions, labels, strict=True)]
    )


@pytest.mark.parametrize(
    ("class_frequencies", "image_count"),
    [([0.5] * 2, 200), ([0.1] * 10, 200), ([0.9, 0.1], 500), ([0.001] * 1000, 1000)],
)
def test_independent_guesses_are_near_chance(class_frequencies, image_count):
    assert compute_stop_rate(class_frequencies, image_count, skill=0) > 0.96


@pytest.mark.parametrize(
    ("class_frequencies", "image_count", "skill"),
    [
        ([0.5] * 2, 2000, 0.16),
        ([0.1] * 10, 400, 0.12),
        ([0.95, 0.05], 1000, 0.3),
        ([0.001] * 1000, 2000, 0.01),
        ([0.5] * 2, 10, 0.6),
    ],
)
def test_weak_models_and_small_samples_are_not_near_chance(class_frequencies, image_count, skill):
    assert compute_stop_rate(class_frequencies, image_count, skill) < 0.01


def test_constant_and_inverted_predictions_are_near_chance():
    labels = (np.arange(200) < 20).astype(int)
    constant = compute_agreement(np.zeros_like(labels), labels)
    assert (constant.accuracy, constant.chance_accuracy) == pytest.approx((0.9, 0.9))
    assert constant.is_near_chance and compute_agreement(1 - labels, labels).is_near_chance
