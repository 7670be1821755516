from io import BytesIO

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from PIL import Image
from scipy import ndimage
from torchvision.transforms.v2 import functional as transforms

from uq_bench.data.corruptions.digital import (
    apply_elastic_transform,
    compress_jpeg,
    pixelate_images,
    reduce_contrast,
)
from uq_bench.data.corruptions.filters import sample_uniform, to_uint8


def test_contrast_preserves_channel_mean_and_scales_std(create_images, rng):
    images = create_images(2, 3, 9, 14)
    actual = reduce_contrast(images, rng, 0.4)
    assert_allclose(actual.mean((2, 3)), images.mean((2, 3)), atol=1e-6)
    assert_allclose(actual.std((2, 3)), 0.4 * images.std((2, 3)), atol=1e-6)


@pytest.mark.parametrize(("alpha", "sigma", "shift"), [(0, 0, 0.08), (0.1, 0.03, 0.03), (2, 0.7, 0.1)])
def test_elastic_transform_matches_scipy(alpha, sigma, shift, create_images):
    images, reference_rng = create_images(2, 1, 24, 31), np.random.default_rng(0)
    warped = apply_elastic_transform(images, np.random.default_rng(0), alpha, sigma, shift, 32)

    corners = np.array([[20, 20, 4], [23, 7, 7], [1, 1, 1]])  # rows of y, x and 1
    offsets = reference_rng.uniform(-32 * shift, 32 * shift, (2, 3, 2))
    noise = sample_uniform(reference_rng, 32 * alpha, (2, 2, 24, 31), images.device).numpy()
    for index, image in enumerate(images[:, 0].numpy()):
        moved = corners + np.vstack([offsets[index].T[::-1], np.zeros(3)])
        inverse = (corners @ np.linalg.inv(moved))[:2]
        transformed = ndimage.affine_transform(image, inverse, order=1, mode="mirror")
        field = ndimage.gaussian_filter(noise[index, ::-1], 32 * sigma, truncate=3, axes=(1, 2))
        expected = ndimage.map_coordinates(
            transformed, np.indices(image.shape) + field, order=1, mode="reflect"
        )
        assert_allclose(warped[index, 0], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("size", "factors"),
    [
        ((32, 32), [0.95, 0.9, 0.85, 0.75, 0.65]),
        ((224, 224), [0.6, 0.5, 0.4, 0.3, 0.25]),
        ((5, 7), [0.95, 0.65]),
    ],
)
def test_pixelate_matches_pillow(size, factors, create_images, rng):
    images = create_images(1, 1, *size)
    image = Image.fromarray(images[0, 0].numpy())
    for factor in factors:
        small = image.resize([int(side * factor) for side in image.size], Image.Resampling.BOX)
        expected = small.resize(image.size, Image.Resampling.BOX)
        assert_allclose(pixelate_images(images, rng, factor)[0, 0], np.array(expected), atol=1e-5)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("quality", [80, 40, 25, 7])
def test_jpeg_compression_matches_pillow(channels, quality, create_images, rng):
    images = create_images(2, channels, 27, 32)
    for image, compressed in zip(images, compress_jpeg(images, rng, quality), strict=True):
        file = BytesIO()
        transforms.to_pil_image(to_uint8(image)).save(file, "JPEG", quality=quality)
        assert torch.equal(to_uint8(compressed), transforms.pil_to_tensor(Image.open(file)))
