import math

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import ndimage

from uq_bench.data.corruptions.blur import (
    apply_defocus_blur,
    apply_glass_blur,
    apply_motion_blur,
    apply_zoom_blur,
)
from uq_bench.data.corruptions.filters import apply_directional_blur, apply_gaussian_blur


@pytest.mark.parametrize(("border", "mode"), [("edge", "nearest"), ("symmetric", "reflect")])
@pytest.mark.parametrize("sigma", [0, 0.05, 0.4, 1.5, 40])
def test_gaussian_blur_matches_scipy(border, mode, sigma, create_images):
    images = create_images(2, 3, 9, 14)
    expected = ndimage.gaussian_filter(images.numpy(), sigma, mode=mode, axes=(2, 3))
    assert_allclose(apply_gaussian_blur(images, sigma, border), expected, atol=1e-5)


@pytest.mark.parametrize(("radius", "sigma"), [(0.3, 0.4), (1, 0.2), (1.5, 0.1), (8, 0.5), (10, 0.5)])
@pytest.mark.parametrize("size", [(5, 7), (30, 27)])
def test_defocus_blur_matches_scipy(radius, sigma, size, create_images, rng):
    images = create_images(1, 3, *size)
    disc = (np.hypot(*np.mgrid[-12:13, -12:13]) <= radius).astype(float)
    kernel = ndimage.gaussian_filter(disc / disc.sum(), sigma, radius=2 if radius > 8 else 1)
    padded = np.pad(images.numpy(), [(0, 0), (0, 0), (12, 12), (12, 12)], "reflect")
    expected = ndimage.convolve(padded, kernel[None, None])[:, :, 12:-12, 12:-12]
    assert_allclose(apply_defocus_blur(images, rng, radius, sigma), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("sigma", "max_offset", "iteration_count"), [(0.05, 1, 1), (0.4, 1, 2), (1, 2, 3), (1.5, 4, 2)]
)
def test_glass_blur_matches_a_loop_over_the_pixels(sigma, max_offset, iteration_count, create_images):
    images, reference_rng = create_images(2, 3, 21, 26), np.random.default_rng(0)
    pixels = ndimage.gaussian_filter(images.numpy(), sigma, mode="nearest", axes=(2, 3))
    for _ in range(iteration_count):
        offsets = reference_rng.integers(
            -max_offset, max_offset, (2, 2, 21 - 2 * max_offset, 26 - 2 * max_offset)
        )
        for image, row, column in reversed(list(np.ndindex(offsets.shape[1:]))):
            dy, dx = offsets[:, image, row, column]
            y, x = row + max_offset + 1, column + max_offset + 1
            pixels[image, :, y, x] = pixels[image, :, y + dy, x + dx]
    expected = ndimage.gaussian_filter(pixels, sigma, mode="nearest", axes=(2, 3))
    assert_allclose(
        apply_glass_blur(images, np.random.default_rng(0), sigma, max_offset, iteration_count),
        expected,
        atol=1e-5,
    )


def test_directional_blur_is_weighted_mean_of_shifted_images(create_images):
    images, degrees = create_images(4, 3, 9, 14), np.array([0, 40, -17, -110])
    weights = np.exp(-(np.arange(13) ** 2) / (2 * 5**2))
    for image, angle, blurred in zip(
        images, np.radians(degrees), apply_directional_blur(images, degrees, 6, 5), strict=True
    ):
        step = np.array([0, np.sin(angle), np.cos(angle)])
        shifted = [ndimage.shift(image.numpy(), -tap * step, order=0, mode="nearest") for tap in range(13)]
        assert_allclose(blurred, np.average(shifted, axis=0, weights=weights), atol=1e-5)


def test_motion_blur_impulse_response_is_one_sided_within_45_degrees(rng):
    impulses = torch.zeros(200, 1, 31, 31)
    impulses[:, :, 15, 15] = 1
    dy, dx = (apply_motion_blur(impulses, rng, 6, 2).sum((0, 1)).nonzero() - 15).T
    assert (dy.abs() <= -dx).all()
    assert dy.min() == -8 and dy.max() == 8 and dx.min() == -12


@pytest.mark.parametrize(("max_factor", "step", "zoom_count"), [(1.15, 0.01, 16), (1.3, 0.03, 11)])
def test_zoom_blur_matches_scipy(max_factor, step, zoom_count, create_images, rng):
    images = create_images(1, 3, 32, 41)

    def crop_center(array, size):
        top, left = (np.array(array.shape[2:]) - size) // 2
        return array[:, :, top : top + size[0], left : left + size[1]]

    layers = [images.numpy()]
    for factor in 1 + step * np.arange(zoom_count):
        crop = crop_center(layers[0], (math.ceil(32 / factor), math.ceil(41 / factor)))
        layers.append(
            crop_center(ndimage.zoom(crop, (1, 1, factor, factor), order=1, mode="nearest"), (32, 41))
        )
    assert_allclose(apply_zoom_blur(images, rng, max_factor, step), np.mean(layers, axis=0), atol=1e-5)
