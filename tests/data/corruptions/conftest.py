import numpy as np
import pytest
import torch
from scipy import ndimage


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def create_images():
    """A factory of 8-bit images with detail at several scales, like photographs."""

    def create(count, channels, height, width):
        noise = np.random.default_rng(1).standard_normal((count, channels, height, width))
        layers = sum(sigma * ndimage.gaussian_filter(noise, sigma, axes=(2, 3)) for sigma in (0.7, 2, 6))
        return torch.from_numpy(np.rint(255 * (0.45 + 0.25 * layers).clip(0, 1))).float() / 255

    return create
