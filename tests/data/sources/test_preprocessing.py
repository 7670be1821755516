import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image
from torchvision import transforms

from uq_bench.data.sources.preprocessing import ImagePreprocessor

sides = st.integers(1, 400)


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize(("side", "resized", "crop"), [(224, 256, 0.875), (224, 235, 0.95), (32, 32, 1.0)])
@given(height=st.integers(40, 400), width=st.integers(40, 400))
@example(height=375, width=500)
@example(height=256, width=341)
def test_output_matches_torchvision_resize_and_center_crop(
    side, resized, crop, interpolation, height, width, random_pixels
):
    image = Image.fromarray(random_pixels(height, width, 3))
    resize = transforms.Resize(resized, transforms.InterpolationMode(interpolation))
    expected = np.asarray(transforms.CenterCrop(side)(resize(image)))
    np.testing.assert_array_equal(ImagePreprocessor((3, side, side), crop, interpolation)(image), expected)


@given(size=st.tuples(sides, sides), shape=st.tuples(st.sampled_from([1, 3]), *[st.integers(1, 40)] * 2))
def test_output_has_requested_shape_for_any_input_size(size, shape):
    pixels = ImagePreprocessor(shape, crop=0.9)(Image.new("RGB", size, (70, 70, 70)))
    np.testing.assert_array_equal(pixels, np.full((*shape[1:], shape[0]), 70, np.uint8), strict=True)


def test_wide_shape_crops_center_rows(random_pixels):
    pixels = random_pixels(10, 8, 3)
    np.testing.assert_array_equal(ImagePreprocessor((3, 4, 8))(Image.fromarray(pixels)), pixels[3:7])


def test_training_crops_match_torchvision(random_pixels):
    image = Image.fromarray(random_pixels(60, 90, 3))
    torch.manual_seed(0)
    actual = ImagePreprocessor((3, 32, 32), random_in_training=True)(image, training=True)
    torch.manual_seed(0)
    expected = np.asarray(transforms.RandomResizedCrop(32)(image))
    np.testing.assert_array_equal(actual, expected)


def test_extreme_aspect_ratio_is_cropped_before_resizing():
    strip = Image.new("L", (10_000_000, 1))
    strip.paste(200, (4_999_995, 0, 5_000_005, 1))
    assert (ImagePreprocessor((1, 224, 224))(strip) == 200).all()
