"""Procedural fog and frost textures, one per image of a batch and in its size."""

import math

import numpy as np
import torch
from torch import Tensor

from uq_bench.data.corruptions.filters import apply_gaussian_blur, sample_normal, sample_uniform

# Ice dendrite geometry, in pixels at scale 1.
AREA_PER_DENDRITE = 900
MAX_STEM_LENGTH = 110
BRANCHES_PER_STEM = 16
SUBBRANCHES_PER_BRANCH = 6
BRANCH_LENGTH_RATIO = 0.4
LINE_WIDTHS = (1.2, 0.8, 0.5)

# The colours of thin (bluish) and thick (white) frost.
GLASS_RGB = (0.22, 0.32, 0.42)
ICE_RGB = (0.94, 0.97, 1.0)


def generate_plasma_fractal(images: Tensor, rng: np.random.Generator, decay: float) -> Tensor:
    """Return batch × 1 × height × width in [0, 1], cropped from a periodic diamond-square fractal."""
    count, _, height, width = images.shape
    field = images.new_zeros(count, 1, 1)
    for level in range(math.ceil(math.log2(max(height, width, 2)))):
        noise = sample_uniform(rng, decay ** (-2 * level), (3, *field.shape), images.device)
        field = subdivide_grid(field, noise)
    field -= field.amin((1, 2), keepdim=True)
    field /= field.amax((1, 2), keepdim=True)
    return field[:, None, :height, :width]


def subdivide_grid(corners: Tensor, noise: Tensor) -> Tensor:
    """Double the resolution of `corners`. A new point is the mean of its four neighbours, plus `noise`."""
    row_sums, column_sums = corners + corners.roll(-1, 2), corners + corners.roll(-1, 1)
    centres = (row_sums + row_sums.roll(-1, 1)) / 4 + noise[0]
    tops = (row_sums + centres + centres.roll(1, 1)) / 4 + noise[1]
    lefts = (column_sums + centres + centres.roll(1, 2)) / 4 + noise[2]
    even_rows, odd_rows = (torch.stack(pair, 3).flatten(2) for pair in [(corners, tops), (lefts, centres)])
    return torch.stack([even_rows, odd_rows], 2).flatten(1, 2)


def generate_frost_texture(images: Tensor, rng: np.random.Generator, scale: float) -> Tensor:
    """Return batch × 3 × height × width in [0, 1]: ice dendrites on a noisy layer of varying thickness."""
    count, _, height, width = images.shape
    crystals = apply_gaussian_blur(render_dendrites(count, height, width, rng, scale).to(images), 0.6 * scale)
    patches = generate_plasma_fractal(images, rng, decay=1.4)
    base_thickness = 0.5 + sample_uniform(rng, 0.4, (count, 1, 1, 1), images.device)
    grain = (0.25 * sample_normal(rng, patches.shape, images.device)).exp()
    thickness = (0.3 + 1.4 * patches) * (base_thickness + crystals) * grain
    glass, ice = images.new_tensor([GLASS_RGB, ICE_RGB])[:, :, None, None]
    return ice + (glass - ice) * (-thickness).exp()


def render_dendrites(count: int, height: int, width: int, rng: np.random.Generator, scale: float) -> Tensor:
    """Return the ice coverage per pixel, `count` × 1 × height × width. 2-D vectors are complex numbers."""
    shape = count, math.ceil(height * width / (AREA_PER_DENDRITE * scale**2))
    roots = rng.uniform(0, width, shape) + 1j * rng.uniform(0, height, shape)
    # The dendrites of one image share a mean direction.
    angles = rng.normal(rng.uniform(0, 2 * np.pi, (count, 1)), 0.8, shape)
    max_length = MAX_STEM_LENGTH * scale
    stems = roots, rng.uniform(0.3 * max_length, max_length, shape) * np.exp(1j * angles)
    branches = generate_branches(*stems, BRANCHES_PER_STEM, rng)
    subbranches = generate_branches(*branches, SUBBRANCHES_PER_BRANCH, rng)
    ice = torch.zeros(count, height * width)
    for depth, (starts, lines) in enumerate([stems, branches, subbranches]):
        point_count = math.ceil(max_length * BRANCH_LENGTH_RATIO**depth / 2)
        start, line = (torch.from_numpy(part.astype(np.complex64))[:, None] for part in (starts, lines))
        points = start + line * ((torch.arange(point_count)[:, None] + 0.5) / point_count)
        pixels = points.imag.floor().long() % height * width + points.real.floor().long() % width
        area = line.abs() * (LINE_WIDTHS[depth] * scale / point_count)
        ice.scatter_add_(1, pixels.flatten(1), area.expand_as(pixels).flatten(1))
    return ice.view(count, 1, height, width)


def generate_branches(
    starts: np.ndarray, lines: np.ndarray, branch_count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return (starts, vectors) of branches at ±60° (ice is hexagonal), shorter towards each line's end."""
    starts, lines = starts[..., None], lines[..., None]
    positions, length_factors = rng.random((2, *starts.shape[:2], branch_count))
    positions = (np.arange(branch_count) + positions) / branch_count
    rotations = np.exp(1j * np.radians(60) * (-1) ** np.arange(branch_count))
    lengths = BRANCH_LENGTH_RATIO * (1 - 0.8 * positions) * (0.4 + 0.6 * length_factors)
    branch_starts, branches = starts + positions * lines, lines * rotations * lengths
    return branch_starts.reshape(len(starts), -1), branches.reshape(len(lines), -1)
