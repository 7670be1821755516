"""Filters shared by the corruptions. Images are batch × channels × height × width; lengths are pixels."""

import math
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

Border = Literal["edge", "reflect", "symmetric"]


def to_uint8(images: Tensor) -> Tensor:
    return images.clamp(0, 1).mul_(255).round_().byte()


def sample_uniform(
    rng: np.random.Generator, bound: float, shape: tuple[int, ...], device: torch.device
) -> Tensor:
    """Sample uniformly in ±`bound`. Sampling is on the CPU, so that results do not depend on `device`."""
    return torch.from_numpy(rng.random(shape, dtype=np.float32)).to(device).sub_(0.5).mul_(2 * bound)


def sample_normal(rng: np.random.Generator, shape: tuple[int, ...], device: torch.device) -> Tensor:
    return torch.from_numpy(rng.standard_normal(shape, dtype=np.float32)).to(device)


def compute_gaussian_weights(distances: Tensor, sigma: float) -> Tensor:
    """Return Gaussian weights of `distances`, normalized to sum to 1."""
    return (-0.5 * (distances / sigma) ** 2).softmax(0)


def compute_padded_indices(size: int, margin: int, border: Border) -> Tensor:
    """Return the source index of each element of a padded axis. Unlike torch, NumPy allows any `margin`."""
    return torch.from_numpy(np.pad(np.arange(size), margin, border))


def apply_separable_filter(images: Tensor, vertical: Tensor, horizontal: Tensor) -> Tensor:
    """Return `vertical @ images @ horizontal.T`. Each matrix is output size × input size."""
    return vertical.to(images) @ images.contiguous() @ horizontal.to(images).T


def apply_gaussian_blur(images: Tensor, sigma: float, border: Border = "edge", truncate: float = 4) -> Tensor:
    """Blur with a kernel truncated at `truncate` × `sigma`. The cost does not depend on `sigma`."""
    radius = int(truncate * sigma + 0.5)
    if radius == 0:
        return images
    weights = compute_gaussian_weights(torch.arange(-radius, radius + 1), sigma)

    def create_matrix(size: int) -> Tensor:
        windows = compute_padded_indices(size, radius, border).unfold(0, len(weights), 1)
        return torch.zeros(size, size).scatter_add_(1, windows, weights.expand(size, -1))

    return apply_separable_filter(images, *map(create_matrix, images.shape[2:]))


def apply_directional_blur(images: Tensor, degrees: np.ndarray, radius: int, sigma: float) -> Tensor:
    """Blur each image with a one-sided Gaussian line kernel at its angle in `degrees` (clockwise from +x)."""
    count, _, height, width = images.shape
    length = 2 * radius
    taps, angles = np.arange(length + 1), np.radians(degrees)
    offsets = np.rint(taps[:, None, None] * np.stack([np.sin(angles), np.cos(angles)])).astype(np.int64)
    corners = torch.from_numpy(offsets + length).to(images.device)
    padded = F.pad(images.contiguous(), [length] * 4, mode="replicate")
    shifted = padded.unfold(2, height, 1).unfold(3, width, 1)
    image_indices = torch.arange(count, device=images.device)
    total = images.new_zeros(images.shape)
    weights = compute_gaussian_weights(torch.from_numpy(taps), sigma).tolist()
    for weight, (top, left) in zip(weights, corners, strict=True):
        total.add_(shifted[image_indices, :, top, left], alpha=weight)
    return total


def zoom_center(images: Tensor, factor: float) -> Tensor:
    """Enlarge the centre by `factor`. Both crops have integer offsets, as in the published datasets."""
    height, width = images.shape[2:]
    crop_size = math.ceil(height / factor), math.ceil(width / factor)
    size = [round(side * factor) for side in crop_size]
    enlarged = F.interpolate(crop_center(images, *crop_size), size, mode="bilinear", align_corners=True)
    return crop_center(enlarged, height, width)


def crop_center(images: Tensor, height: int, width: int) -> Tensor:
    """Crop the centre. The offset is rounded down, whereas torchvision rounds half to even."""
    top, left = (images.shape[2] - height) // 2, (images.shape[3] - width) // 2
    return images[:, :, top : top + height, left : left + width]
