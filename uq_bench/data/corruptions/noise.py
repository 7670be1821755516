"""Noise corruptions, sampled independently for every channel of every pixel."""

import numpy as np
import torch
from torch import Tensor

from uq_bench.data.corruptions.filters import sample_normal, sample_uniform, to_uint8


def add_gaussian_noise(images: Tensor, rng: np.random.Generator, sigma: float) -> Tensor:
    return images.add(sample_normal(rng, images.shape, images.device), alpha=sigma)


def add_shot_noise(images: Tensor, rng: np.random.Generator, photons: float) -> Tensor:
    # The Poisson sampler consumes a rate-dependent number of variates, so one rounding error would change
    # all later samples. uint8 values are the same on every device.
    counts = rng.poisson(to_uint8(images).cpu().numpy() * (photons / 255))
    return torch.from_numpy(counts).to(images) / photons


def add_impulse_noise(images: Tensor, rng: np.random.Generator, probability: float) -> Tensor:
    samples = sample_uniform(rng, 1, images.shape, images.device)
    return torch.where(samples.abs() < probability, samples > 0, images)
