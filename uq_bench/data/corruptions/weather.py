"""Weather corruptions: snow, frost, fog and brightness."""

import numpy as np
from torch import Tensor
from torchvision.transforms.v2 import functional as transforms

from uq_bench.data.corruptions.filters import apply_directional_blur, sample_normal, zoom_center
from uq_bench.data.corruptions.textures import generate_frost_texture, generate_plasma_fractal


def add_snow(
    images: Tensor,
    rng: np.random.Generator,
    mean: float,
    sigma: float,
    flake_size: float,
    threshold: float,
    radius: int,
    blur_sigma: float,
    image_weight: float,
) -> Tensor:
    count, _, height, width = images.shape
    noise = mean + sigma * sample_normal(rng, (count, 1, height, width), images.device)
    noise = zoom_center(noise, flake_size)
    flakes = noise.clamp(max=1) * (noise >= threshold)
    blurred = apply_directional_blur(flakes, rng.uniform(-135, -45, count), radius, blur_sigma)
    whitened = images.maximum(1.5 * transforms.rgb_to_grayscale(images) + 0.5)
    return whitened.lerp(images, image_weight) + (blurred + blurred.flip(2, 3))


def add_frost(
    images: Tensor, rng: np.random.Generator, image_weight: float, frost_weight: float, scale: float
) -> Tensor:
    texture = generate_frost_texture(images, rng, scale)
    if images.shape[1] == 1:
        texture = transforms.rgb_to_grayscale(texture)
    return image_weight * images + frost_weight * texture


def add_fog(images: Tensor, rng: np.random.Generator, thickness: float, decay: float) -> Tensor:
    max_value = images.amax((1, 2, 3), keepdim=True)
    fog = thickness * generate_plasma_fractal(images, rng, decay)
    return (images + fog) * (max_value / (max_value + thickness))


def increase_brightness(images: Tensor, rng: np.random.Generator, increment: float) -> Tensor:
    """Add `increment` to the HSV value, max(R, G, B), at fixed hue and saturation. Black becomes grey."""
    images = images.contiguous()
    value = images.amax(1, keepdim=True)
    return (images / value).nan_to_num_(1) * (value + increment).clamp(max=1)
