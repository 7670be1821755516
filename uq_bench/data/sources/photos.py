"""Patches of scikit-learn's two sample photographs: real images that need no download."""

import numpy as np
from sklearn.datasets import load_sample_images

from uq_bench.core.seeds import SeedName, create_rng
from uq_bench.data.sources.source import LabelledImages

PATCH_SIZE = 32


def sample_photo_patches(count: int) -> LabelledImages:
    photos = np.stack(load_sample_images().images)
    windows = np.lib.stride_tricks.sliding_window_view(photos, (PATCH_SIZE, PATCH_SIZE), axis=(1, 2))
    photo, top, left = create_rng(SeedName.PHOTOS).integers(windows.shape[:3], size=(count, 3)).T
    return LabelledImages(windows[photo, top, left].transpose(0, 2, 3, 1), photo, ["china", "flower"])
