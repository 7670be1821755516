from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from uq_bench.core.errors import UserError
from uq_bench.data.corruptions import registry
from uq_bench.data.corruptions.registry import CORRUPTION_NAMES, CORRUPTIONS, SEVERITIES, corrupt_images

DETERMINISTIC_KINDS = {"defocus_blur", "zoom_blur", "brightness", "contrast", "pixelate", "jpeg_compression"}
sides = st.integers(1, 12) | st.integers(60, 70)
shapes = st.tuples(st.integers(1, 3), st.sampled_from([1, 3]), sides, sides)


def corrupt_with_seed(images, kind, severity=3, seed=0):
    return corrupt_images(images, kind, severity, np.random.default_rng(seed))


def compute_level_difference(first, second):
    return (255 * (first - second)).abs().round()


@pytest.mark.parametrize("kind", CORRUPTION_NAMES)
@settings(derandomize=True, max_examples=15, deadline=None, database=None)
@given(shape=shapes, severity=st.sampled_from(SEVERITIES), seed=st.integers(0, 2**32), last=st.booleans())
@example(shape=(1, 1, 1, 1), severity=5, seed=0, last=False)
@example(shape=(2, 3, 5, 7), severity=5, seed=0, last=True)
@example(shape=(2, 1, 8, 8), severity=1, seed=0, last=True)
@example(shape=(2, 3, 65, 81), severity=5, seed=0, last=True)
def test_output_is_deterministic_8_bit_with_input_shape(kind, shape, severity, seed, last):
    images = torch.from_numpy(np.random.default_rng(seed).random(shape, dtype=np.float32))
    if last:
        images = images.contiguous(memory_format=torch.channels_last)
    original = images.clone()

    corrupted = corrupt_with_seed(images, kind, severity, seed)

    assert corrupted.shape == shape and corrupted.dtype == torch.float32
    assert torch.isin(corrupted, torch.arange(256) / 255).all()
    assert torch.equal(images, original)
    assert torch.equal(corrupted, corrupt_with_seed(images, kind, severity, seed))


@pytest.mark.parametrize("kind", CORRUPTION_NAMES)
@pytest.mark.parametrize("shape", [(2, 1, 1, 1), (2, 3, 1, 6), (2, 3, 8, 8)])
@pytest.mark.parametrize("value", [0.0, 1.0])
def test_constant_images_give_finite_values_before_rounding(kind, shape, value, rng):
    corruption = CORRUPTIONS[kind]
    assert corruption.apply(torch.full(shape, value), rng, *corruption.get_arguments(5, 8)).isfinite().all()


@pytest.mark.parametrize("kind", CORRUPTION_NAMES)
def test_memory_format_affects_only_rounding(kind, create_images):
    images = create_images(3, 3, 20, 27)
    channels_last = images.contiguous(memory_format=torch.channels_last)
    assert (
        compute_level_difference(
            corrupt_with_seed(images, kind), corrupt_with_seed(channels_last, kind)
        ).max()
        <= 1
    )


@pytest.mark.parametrize("kind", CORRUPTION_NAMES)
def test_autocast_does_not_affect_output(kind, create_images):
    images = create_images(2, 3, 20, 27)
    with torch.autocast("cpu"):
        mixed = corrupt_with_seed(images, kind)
    assert torch.equal(mixed, corrupt_with_seed(images, kind))


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("kind", CORRUPTION_NAMES)
@pytest.mark.parametrize("side", [32, 96])
def test_gpu_output_matches_cpu(kind, side, create_images):
    images = create_images(4, 3, side, side)
    corrupted = corrupt_with_seed(images.cuda(), kind)
    assert corrupted.is_cuda
    assert compute_level_difference(corrupted.cpu(), corrupt_with_seed(images, kind)).max() <= 1


@pytest.mark.parametrize("kind", CORRUPTION_NAMES)
def test_randomness_is_independent_per_image_and_seed(kind, create_images, monkeypatch):
    copies = create_images(1, 3, 32, 32).expand(4, -1, -1, -1)
    monkeypatch.setattr(registry, "VALUES_PER_CHUNK", copies[:2].numel())
    corrupted = torch.cat([corrupt_with_seed(copies, kind, 5, seed) for seed in (0, 1)])
    assert len(corrupted.unique(dim=0)) == (1 if kind in DETERMINISTIC_KINDS else 8)


def test_global_random_state_is_untouched(create_images):
    torch_state, numpy_state = torch.get_rng_state(), np.random.get_state()
    for kind in CORRUPTION_NAMES:
        corrupt_with_seed(create_images(2, 3, 8, 8), kind)
    assert torch.equal(torch.get_rng_state(), torch_state)
    np.testing.assert_equal(np.random.get_state(), numpy_state)


# Omits the steps at which the published parameters trade one effect for another, or do not change.
MONOTONIC_SEVERITIES = {
    # Blur smooths the pixel shuffle, and the large parameters trade iteration_count for max_offset.
    ("glass_blur", 32): [(1, 4), (2, 4), (3, 5)],
    ("glass_blur", 72): [(1, 3), (2, 3), (1, 4), (2, 4, 5)],
    ("motion_blur", 32): [(1, 2, 3, 5), (2, 4, 5)],
    # 3 and 4 are equally thick, and differ in roughness.
    ("fog", 72): [(1, 2, 3, 5), (2, 4, 5)],
    # The affine shift, which dominates, decreases as the displacement field grows.
    ("elastic_transform", 32): [(5, 4, 3, 2, 1)],
    ("elastic_transform", 72): [(3, 4, 5, 1), (5, 2)],
}


@pytest.mark.parametrize("kind", CORRUPTION_NAMES)
@pytest.mark.parametrize("side", [32, 72])
def test_distortion_grows_with_severity(kind, side, create_images):
    images = create_images(16, 3, side, side)
    # std ignores a uniform change in brightness, which is not monotonic in frost's severity.
    magnitude = torch.std if kind == "frost" else torch.norm
    distortion = {
        severity: magnitude(corrupt_with_seed(images, kind, severity) - images) for severity in SEVERITIES
    }
    assert min(distortion.values()) > 0
    for chain in MONOTONIC_SEVERITIES.get((kind, side), [SEVERITIES]):
        assert all(distortion[lower] < distortion[higher] for lower, higher in pairwise(chain))


def test_small_motion_blur_is_equal_at_severities_3_and_4(create_images):
    """Severities 3 and 4 share σ = 2, and the additional taps of 4 lie beyond 6σ."""
    images = create_images(4, 3, 32, 32)
    assert (
        compute_level_difference(
            corrupt_with_seed(images, "motion_blur", 3), corrupt_with_seed(images, "motion_blur", 4)
        ).mean()
        < 0.001
    )


def test_small_elastic_displacement_grows_with_severity(create_images, rng):
    images, elastic = create_images(16, 3, 32, 32), CORRUPTIONS["elastic_transform"]
    strengths = [elastic.get_arguments(severity, 32) for severity in SEVERITIES]
    warped = [elastic.apply(images, rng, alpha, sigma, 0, unit) for alpha, sigma, _, unit in strengths]
    assert all(lower < higher for lower, higher in pairwise((output - images).norm() for output in warped))


@pytest.mark.parametrize(("height", "width", "increment"), [(64, 64, 0.3), (200, 64, 0.3), (65, 65, 0.5)])
def test_shorter_side_selects_parameters(height, width, increment):
    brightened = corrupt_with_seed(torch.zeros(1, 1, height, width), "brightness", 5)
    assert brightened.mean() == pytest.approx(increment, abs=1 / 255)


def test_misspelled_corruption_error_suggests_name():
    with pytest.raises(UserError, match="Did you mean 'motion_blur'"):
        corrupt_with_seed(torch.zeros(1, 3, 8, 8), "motion-blur")


@pytest.mark.parametrize("severity", [0, 6, -1, 2.5, "3"])
def test_invalid_severity_raises_user_error(severity):
    with pytest.raises(UserError, match="from 1 to 5"):
        corrupt_with_seed(torch.zeros(1, 3, 8, 8), "fog", severity)
