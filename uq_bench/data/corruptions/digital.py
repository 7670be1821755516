"""Digital corruptions: contrast, elastic transform, pixelation and JPEG compression."""

from io import BytesIO

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from uq_bench.data.corruptions.filters import (
    apply_gaussian_blur,
    apply_separable_filter,
    sample_uniform,
    to_uint8,
)


def reduce_contrast(images: Tensor, rng: np.random.Generator, factor: float) -> Tensor:
    images = images.contiguous()
    return images.mean((2, 3), keepdim=True).lerp(images, factor)


def apply_elastic_transform(
    images: Tensor, rng: np.random.Generator, alpha: float, sigma: float, shift: float, unit: int
) -> Tensor:
    """Apply a random affine warp, then a displacement field of amplitude `alpha` and smoothing `sigma`.

    `shift` bounds the affine displacement. All three are in multiples of `unit` pixels.
    """
    count, _, height, width = images.shape
    sides = images.new_tensor([width, height])[:, None, None]
    columns, rows = (torch.arange(size).to(images) for size in (width, height))
    coordinates = torch.stack(torch.meshgrid(columns, rows, indexing="xy"))

    matrices = sample_affine_matrices(count, height, width, rng, shift * unit).to(images)[..., None, None]
    sources = matrices[:, 0] * coordinates[0] + matrices[:, 1] * coordinates[1] + matrices[:, 2]
    # The first warp reflects about the centres of the outer pixels, and the second about their edges.
    warped = resample_images(images, sources / (sides - 1).clamp(min=1), align_corners=True)

    noise = sample_uniform(rng, alpha * unit, (count, 2, height, width), images.device)
    sources = coordinates + apply_gaussian_blur(noise, sigma * unit, border="symmetric", truncate=3)
    return resample_images(warped, (sources + 0.5) / sides, align_corners=False)


def sample_affine_matrices(
    count: int, height: int, width: int, rng: np.random.Generator, shift: float
) -> Tensor:
    """Return `count` × 3 × 2 inverse affine maps that move three corners of a square by up to `shift`."""
    half_side = max(min(height, width) // 3, 1)
    corners = np.array([width // 2, height // 2]) + half_side * np.array([[1, 1], [-1, 1], [-1, -1]])
    moved = corners + rng.uniform(-shift, shift, (count, 3, 2))
    return torch.from_numpy(np.linalg.solve(np.insert(moved, 2, 1, axis=2), corners))


def resample_images(images: Tensor, sources: Tensor, align_corners: bool) -> Tensor:
    """Sample `images` bilinearly at `sources` (batch × 2 × height × width): x and y in [0, 1]."""
    grid = (2 * sources - 1).permute(0, 2, 3, 1)
    return F.grid_sample(images, grid, padding_mode="reflection", align_corners=align_corners)


def pixelate_images(images: Tensor, rng: np.random.Generator, factor: float) -> Tensor:
    sizes = [(size, max(int(size * factor), 1)) for size in images.shape[2:]]
    return apply_separable_filter(
        images,
        *(create_box_filter(reduced, full) @ create_box_filter(full, reduced) for full, reduced in sizes),
    )


def create_box_filter(input_size: int, output_size: int) -> Tensor:
    """Return Pillow's box filter as an `output_size` × `input_size` matrix. Torch's `area` blurs more."""
    # Integer arithmetic, so that a centre on the edge of two boxes falls in exactly one.
    input_centers, output_centers = (2 * torch.arange(size) + 1 for size in (input_size, output_size))
    distances = input_centers * output_size - output_centers[:, None] * input_size
    half_box = max(input_size, output_size)
    inside = (-half_box < distances) & (distances <= half_box)
    return inside / inside.sum(1, keepdim=True)


def compress_jpeg(images: Tensor, rng: np.random.Generator, quality: int) -> Tensor:
    """Encode and decode `images` at `quality` with Pillow, because torchvision's codecs are deprecated."""
    pixels = to_uint8(images).permute(0, 2, 3, 1).contiguous().cpu()
    for image in pixels.squeeze(3).numpy():
        file = BytesIO()
        Image.fromarray(image).save(file, "JPEG", quality=quality)
        image[:] = np.asarray(Image.open(file))
    return pixels.to(images.device).permute(0, 3, 1, 2) / 255
