import numpy as np
import pytest
import torch

from uq_bench.data.corruptions.registry import corrupt_images

GREY = 128 / 255


@pytest.mark.parametrize(("side", "severity", "sigma"), [(32, 1, 0.04), (32, 5, 0.1), (72, 2, 0.12)])
def test_gaussian_noise_has_its_sigma_and_independent_channels(side, severity, sigma, rng):
    noisy = corrupt_images(torch.full((40, 3, side, side), GREY), "gaussian_noise", severity, rng)
    assert noisy.mean() == pytest.approx(GREY, abs=0.001)
    covariance = noisy.transpose(0, 1).flatten(1).cov()
    torch.testing.assert_close(covariance / sigma**2, torch.eye(3), atol=0.03, rtol=0)


@pytest.mark.parametrize(("side", "severity", "photons"), [(32, 3, 100), (72, 2, 25)])
@pytest.mark.parametrize("value", [0.0, 0.2, 0.4])
def test_shot_noise_variance_is_proportional_to_intensity(side, severity, photons, value, rng):
    noisy = corrupt_images(torch.full((40, 3, side, side), value), "shot_noise", severity, rng)
    assert noisy.mean() == pytest.approx(value, abs=0.001)
    assert noisy.var() == pytest.approx(value / photons, rel=0.02)


def test_a_rounding_error_in_the_images_does_not_change_shot_noise(create_images):
    images = create_images(2, 3, 32, 32)
    first, second = (
        corrupt_images(x, "shot_noise", 3, np.random.default_rng(0)) for x in (images, images * 0.9999)
    )
    assert torch.equal(first, second)


@pytest.mark.parametrize(("side", "severity", "probability"), [(32, 5, 0.07), (72, 5, 0.27)])
def test_impulse_noise_sets_expected_fraction_to_0_or_1(side, severity, probability, rng):
    noisy = corrupt_images(torch.full((40, 3, side, side), GREY), "impulse_noise", severity, rng)
    values, counts = noisy.unique(return_counts=True)
    assert values.tolist() == pytest.approx([0, GREY, 1])
    assert (counts / noisy.numel()).tolist() == pytest.approx(
        [probability / 2, 1 - probability, probability / 2], abs=0.002
    )
