"""The corruption registry, with the published parameters for small and for large images."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from uq_bench.core.errors import UserError, format_suggestion
from uq_bench.data.corruptions import blur, digital, noise, weather
from uq_bench.data.corruptions.filters import to_uint8

SEVERITIES = (1, 2, 3, 4, 5)
MAX_SMALL_IMAGE_SIZE = 64
VALUES_PER_CHUNK = 2**20
"""Keeps intermediate results in the CPU cache. It determines the sampling order, so GPUs use it too."""

Strength = float | tuple[float, ...]
"""The arguments of a corruption that follow the images and the random generator."""


@dataclass(frozen=True)
class Corruption:
    """A corruption function and its arguments per severity: `small` for 32 px, `large` for 224 px."""

    apply: Callable[..., Tensor]
    small: Sequence[Strength]
    large: Sequence[Strength]

    def get_arguments(self, severity: int, shorter_side: int) -> tuple[float, ...]:
        strengths = self.small if shorter_side <= MAX_SMALL_IMAGE_SIZE else self.large
        strength = strengths[SEVERITIES.index(severity)]
        return strength if isinstance(strength, tuple) else (strength,)


def append_argument(argument: float, strengths: Sequence[tuple[float, ...]]) -> list[Strength]:
    return [(*strength, argument) for strength in strengths]


CORRUPTIONS = {
    "gaussian_noise": Corruption(
        noise.add_gaussian_noise, small=[0.04, 0.06, 0.08, 0.09, 0.1], large=[0.08, 0.12, 0.18, 0.26, 0.38]
    ),
    "shot_noise": Corruption(noise.add_shot_noise, small=[500, 250, 100, 75, 50], large=[60, 25, 12, 5, 3]),
    "impulse_noise": Corruption(
        noise.add_impulse_noise, small=[0.01, 0.02, 0.03, 0.05, 0.07], large=[0.03, 0.06, 0.09, 0.17, 0.27]
    ),
    "defocus_blur": Corruption(
        blur.apply_defocus_blur,
        small=[(0.3, 0.4), (0.4, 0.5), (0.5, 0.6), (1, 0.2), (1.5, 0.1)],
        large=[(3, 0.1), (4, 0.5), (6, 0.5), (8, 0.5), (10, 0.5)],
    ),
    "glass_blur": Corruption(
        blur.apply_glass_blur,
        small=[(0.05, 1, 1), (0.25, 1, 1), (0.4, 1, 1), (0.25, 1, 2), (0.4, 1, 2)],
        large=[(0.7, 1, 2), (0.9, 2, 1), (1, 2, 3), (1.1, 3, 2), (1.5, 4, 2)],
    ),
    "motion_blur": Corruption(
        blur.apply_motion_blur,
        small=[(6, 1), (6, 1.5), (6, 2), (8, 2), (9, 2.5)],
        large=[(10, 3), (15, 5), (15, 8), (15, 12), (20, 15)],
    ),
    "zoom_blur": Corruption(
        blur.apply_zoom_blur,
        small=[(1.05, 0.01), (1.1, 0.01), (1.15, 0.01), (1.2, 0.01), (1.25, 0.01)],
        large=[(1.1, 0.01), (1.15, 0.01), (1.2, 0.02), (1.24, 0.02), (1.3, 0.03)],
    ),
    "snow": Corruption(
        weather.add_snow,
        small=[
            (0.1, 0.2, 1, 0.6, 8, 3, 0.95),
            (0.1, 0.2, 1, 0.5, 10, 4, 0.9),
            (0.15, 0.3, 1.75, 0.55, 10, 4, 0.9),
            (0.25, 0.3, 2.25, 0.6, 12, 6, 0.85),
            (0.3, 0.3, 1.25, 0.65, 14, 12, 0.8),
        ],
        large=[
            (0.1, 0.3, 3, 0.5, 10, 4, 0.8),
            (0.2, 0.3, 2, 0.5, 12, 4, 0.7),
            (0.55, 0.3, 4, 0.9, 12, 8, 0.7),
            (0.55, 0.3, 4.5, 0.85, 12, 8, 0.65),
            (0.55, 0.3, 2.5, 0.85, 12, 12, 0.55),
        ],
    ),
    # For small images, the authors scaled their frost photographs by 0.2.
    "frost": Corruption(
        weather.add_frost,
        small=append_argument(0.2, [(1, 0.2), (1, 0.3), (0.9, 0.4), (0.85, 0.4), (0.75, 0.45)]),
        large=append_argument(1, [(1, 0.4), (0.8, 0.6), (0.7, 0.7), (0.65, 0.7), (0.6, 0.75)]),
    ),
    "fog": Corruption(
        weather.add_fog,
        small=[(0.2, 3), (0.5, 3), (0.75, 2.5), (1, 2), (1.5, 1.75)],
        large=[(1.5, 2), (2, 2), (2.5, 1.7), (2.5, 1.5), (3, 1.4)],
    ),
    "brightness": Corruption(
        weather.increase_brightness, small=[0.05, 0.1, 0.15, 0.2, 0.3], large=[0.1, 0.2, 0.3, 0.4, 0.5]
    ),
    "contrast": Corruption(
        digital.reduce_contrast, small=[0.75, 0.5, 0.4, 0.3, 0.15], large=[0.4, 0.3, 0.2, 0.1, 0.05]
    ),
    # ImageNet-C was made with 244, not 224.
    "elastic_transform": Corruption(
        digital.apply_elastic_transform,
        small=append_argument(
            32, [(0, 0, 0.08), (0.05, 0.2, 0.07), (0.08, 0.06, 0.06), (0.1, 0.04, 0.05), (0.1, 0.03, 0.03)]
        ),
        large=append_argument(
            244, [(2, 0.7, 0.1), (2, 0.08, 0.2), (0.05, 0.01, 0.02), (0.07, 0.01, 0.02), (0.12, 0.01, 0.02)]
        ),
    ),
    "pixelate": Corruption(
        digital.pixelate_images, small=[0.95, 0.9, 0.85, 0.75, 0.65], large=[0.6, 0.5, 0.4, 0.3, 0.25]
    ),
    "jpeg_compression": Corruption(
        digital.compress_jpeg, small=[80, 65, 58, 50, 40], large=[25, 18, 15, 10, 7]
    ),
}
CORRUPTION_NAMES = tuple(CORRUPTIONS)


def corrupt_images(images: Tensor, kind: str, severity: int, rng: np.random.Generator) -> Tensor:
    """Corrupt `images` (batch × 1 or 3 × height × width, in [0, 1]) independently, and round to 8 bits."""
    if kind not in CORRUPTIONS:
        raise UserError(f"There is no corruption '{kind}'. {format_suggestion(kind, CORRUPTION_NAMES)}")
    if severity not in SEVERITIES:
        raise UserError(f"There is no severity {severity!r}. Choose an integer from 1 to 5.")
    corruption = CORRUPTIONS[kind]
    arguments = corruption.get_arguments(severity, min(images.shape[2:]))
    chunks = images.split(max(VALUES_PER_CHUNK // math.prod(images.shape[1:]), 1))
    with torch.autocast(images.device.type, enabled=False):  # bfloat16 is too coarse for 8-bit pixels
        return torch.cat([to_uint8(corruption.apply(chunk, rng, *arguments)) for chunk in chunks]) / 255
