import colorsys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import stats

from uq_bench.data.corruptions.textures import generate_frost_texture, generate_plasma_fractal, subdivide_grid
from uq_bench.data.corruptions.weather import add_fog, add_frost, add_snow, increase_brightness


def test_snow_without_flakes_only_whitens(create_images, rng):
    images = create_images(2, 3, 9, 14)
    grey = np.average(images, axis=1, weights=[0.299, 0.587, 0.114], keepdims=True)
    expected = 0.8 * images.numpy() + 0.2 * np.maximum(images.numpy(), 1.5 * grey + 0.5)
    assert_allclose(add_snow(images, rng, 0, 0.1, 2, 5, 8, 3, 0.8), expected, atol=1e-4)


def test_snow_is_vertical_and_point_symmetric_with_expected_mean(rng):
    flakes = add_snow(torch.zeros(50, 1, 48, 48), rng, 0.1, 0.2, 1, 0.5, 10, 4, 1)
    assert torch.equal(flakes, flakes.flip(2, 3))
    assert flakes.diff(dim=2).abs().mean() < 0.8 * flakes.diff(dim=3).abs().mean()
    assert flakes.mean() == pytest.approx(2 * stats.norm(0.1, 0.2).expect(lb=0.5), rel=0.06)


@pytest.mark.parametrize("scale", [0.2, 1])
def test_frost_adds_nonuniform_bluish_texture(scale, create_images):
    images = create_images(4, 3, 40, 56)
    texture = generate_frost_texture(images, np.random.default_rng(0), scale)
    assert texture.min() >= 0 and texture.max() <= 1
    assert (texture.diff(dim=1) > 0).all()
    assert texture.std((2, 3)).min() > 0.05
    assert_allclose(
        add_frost(images, np.random.default_rng(0), 0.9, 0.4, scale), 0.9 * images + 0.4 * texture
    )


def test_subdividing_matches_diamond_square_point_by_point(rng):
    corners, noise = rng.random((4, 4)), rng.random((3, 4, 4))
    grid = np.zeros((8, 8))
    grid[::2, ::2] = corners
    diagonal, axial = [(-1, -1), (-1, 1), (1, -1), (1, 1)], [(-1, 0), (1, 0), (0, -1), (0, 1)]
    for samples, (top, left), steps in zip(
        noise, [(1, 1), (0, 1), (1, 0)], [diagonal, axial, axial], strict=True
    ):
        for (row, column), sample in np.ndenumerate(samples):
            y, x = 2 * row + top, 2 * column + left
            grid[y, x] = sample + np.mean([grid[(y + dy) % 8, (x + dx) % 8] for dy, dx in steps])
    assert_allclose(subdivide_grid(torch.tensor(corners)[None], torch.tensor(noise)[:, None])[0], grid)


def test_lower_decay_gives_rougher_fractal(rng):
    rough, smooth = (generate_plasma_fractal(torch.zeros(20, 3, 32, 32), rng, decay) for decay in (1.4, 3))
    assert rough.diff(n=2).abs().mean() > 2 * smooth.diff(n=2).abs().mean()


def test_fog_has_expected_minimum_and_preserves_maximum(rng):
    values = torch.tensor([0.2, 0.9])
    foggy = add_fog(values[:, None, None, None].expand(2, 3, 32, 32), rng, 1.5, 2)
    assert_allclose(foggy.amax((1, 2, 3)), values, atol=1e-6)
    assert_allclose(foggy.amin((1, 2, 3)), values**2 / (values + 1.5), atol=1e-6)


def test_brightness_matches_a_round_trip_through_hsv(rng):
    colours = np.vstack([rng.random((200, 3)), np.zeros(3), np.ones(3), np.eye(3)])
    hsv = [colorsys.rgb_to_hsv(*colour) for colour in colours]
    expected = [colorsys.hsv_to_rgb(hue, saturation, min(value + 0.3, 1)) for hue, saturation, value in hsv]
    brightened = increase_brightness(torch.tensor(colours).float()[:, :, None, None], rng, 0.3)
    assert_allclose(brightened.flatten(1), expected, atol=1e-6)
