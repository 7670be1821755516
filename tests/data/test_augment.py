from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from uq_bench.data.augment import Augmentation

shapes = st.tuples(st.integers(1, 6), st.integers(1, 9), st.integers(1, 9), st.sampled_from([1, 3]))


@given(shape=shapes, padding=st.integers(0, 4), flip=st.booleans())
def test_augmentation_matches_per_image_crop_and_flip(shape, padding, flip, random_pixels):
    pixels, augmentation = random_pixels(*shape), Augmentation(padding, flip)
    crops = augmentation.sample_crops(len(pixels), np.random.default_rng(0))

    augmented = augmentation.apply(torch.from_numpy(pixels), crops)

    for image, (top, left, flipped), actual in zip(pixels, crops.tolist(), augmented, strict=True):
        padded = np.pad(image, [(padding, padding), (padding, padding), (0, 0)])
        crop = padded[top : top + shape[1], left : left + shape[2]]
        np.testing.assert_array_equal(actual.numpy(), np.fliplr(crop) if flipped else crop, strict=True)


@pytest.mark.parametrize(("flip", "flip_values"), [(False, [0]), (True, [0, 1])])
def test_all_offsets_are_sampled_and_flips_only_if_enabled(flip, flip_values):
    crops = Augmentation(2, flip).sample_crops(2000, np.random.default_rng(0))
    assert set(map(tuple, crops.tolist())) == set(product(range(5), range(5), flip_values))
