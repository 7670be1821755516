"""Blur corruptions: defocus, glass, motion and zoom."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.transforms.v2 import functional as transforms

from uq_bench.data.corruptions.filters import (
    apply_directional_blur,
    apply_gaussian_blur,
    compute_padded_indices,
    zoom_center,
)


def apply_defocus_blur(images: Tensor, rng: np.random.Generator, radius: float, sigma: float) -> Tensor:
    kernel = create_disk_kernel(radius, sigma).to(images)
    margin = len(kernel) // 2
    rows, columns = (
        compute_padded_indices(size, margin, "reflect").to(images.device) for size in images.shape[2:]
    )
    padded = images[:, :, rows[:, None], columns]
    # On a CPU, a direct convolution with the widest discs is ten times slower.
    size = padded.shape[2:]
    blurred = torch.fft.irfft2(torch.fft.rfft2(padded) * torch.fft.rfft2(kernel, size), size)
    return blurred[:, :, 2 * margin :, 2 * margin :]


def create_disk_kernel(radius: float, sigma: float) -> Tensor:
    """Return a normalized disk of `radius`, anti-aliased by a Gaussian of `sigma`."""
    kernel_size = 5 if radius > 8 else 3
    offsets = torch.arange(-int(radius), int(radius) + 1)
    disc = (offsets[:, None] ** 2 + offsets**2 <= radius**2).float()
    margin = kernel_size // 2
    # Twice the margin, so that the blur's reflected border contains only zeros.
    padded = F.pad(disc / disc.sum(), [2 * margin] * 4)
    return transforms.gaussian_blur(padded[None], kernel_size, sigma)[0, margin:-margin, margin:-margin]


def apply_glass_blur(
    images: Tensor, rng: np.random.Generator, sigma: float, max_offset: int, iteration_count: int
) -> Tensor:
    count, _, height, width = images.shape
    pixels = apply_gaussian_blur(images, sigma).flatten(2)
    inner_size = [max(size - 2 * max_offset, 0) for size in (height, width)]
    for _ in range(iteration_count):
        dy, dx = rng.integers(-max_offset, max_offset, (2, count, *inner_size))
        offsets = torch.zeros(count, height, width, dtype=torch.int64, device=images.device)
        interior = offsets[:, max_offset + 1 :, max_offset + 1 :][:, : inner_size[0], : inner_size[1]]
        interior.copy_(torch.tensor(dy * width + dx))
        pixels = pixels.gather(2, resolve_source_indices(offsets.flatten(1))[:, None].expand_as(pixels))
    return apply_gaussian_blur(pixels.view(images.shape), sigma)


def resolve_source_indices(offsets: Tensor) -> Tensor:
    """Return each element's source index after `x[i] = x[i + offsets[i]]` runs from last to first.

    A positive offset reads an element that was already overwritten. Pointer doubling resolves such chains.
    """
    indices = torch.arange(offsets.shape[1], device=offsets.device)
    ends = indices + offsets.clamp(min=0)
    while not torch.equal(next_ends := ends.gather(1, ends), ends):
        ends = next_ends
    return (indices + offsets).gather(1, ends)


def apply_motion_blur(images: Tensor, rng: np.random.Generator, radius: int, sigma: float) -> Tensor:
    return apply_directional_blur(images, rng.uniform(-45, 45, len(images)), radius, sigma)


def apply_zoom_blur(images: Tensor, rng: np.random.Generator, max_factor: float, step: float) -> Tensor:
    factors = np.linspace(1, max_factor, round((max_factor - 1) / step) + 1).tolist()
    images = images.contiguous(memory_format=torch.channels_last)  # interpolates several times faster
    total = images.clone()
    for factor in factors:
        total += zoom_center(images, factor)
    return total / (len(factors) + 1)
