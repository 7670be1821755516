"""Conversion of an image of any size and mode to a network's input shape."""

from dataclasses import dataclass, fields
from typing import Literal

import numpy as np
from PIL import Image
from torchvision.transforms import InterpolationMode, RandomResizedCrop
from torchvision.transforms.v2 import functional as F

from uq_bench.data.sources.image_files import AlphaMode, ImageFile, read_image
from uq_bench.data.sources.pixel_values import PixelRange, convert_to_8_bits

Shape = tuple[int, int, int]
"""Channels, height, width."""

MAX_ASPECT_RATIO = 16


@dataclass(frozen=True)
class ImagePreprocessor:
    """Resizes an image to the size of `shape` divided by `crop`, then centre-crops it to `shape`."""

    shape: Shape
    crop: float = 1.0
    interpolation: str = "bilinear"
    random_in_training: bool = False
    """In training, crop a random 8–100% of the area instead, as on ImageNet."""
    resize_mode: Literal["center", "squash", "border"] = "center"
    """As timm's `crop_mode`: cover the size, stretch to it, or fit inside it and pad with `fill`."""
    fill: tuple[int, int, int] = (0, 0, 0)
    pixel_range: PixelRange | None = None
    """For pixel types other than uint8. None is the nominal range of the type."""
    alpha: AlphaMode = "white"
    backend: Literal["pil", "transformers"] = "pil"
    """transformers resizes uint8 tensors with torchvision, and rounds the offsets of a crop down."""

    @property
    def key(self) -> tuple[object, ...]:
        """The settings that enter store keys and fingerprints: the first four, and any non-default one."""
        settings = [(field.name, getattr(self, field.name), field.default) for field in fields(self)]
        changed = [(name, value) for name, value, default in settings[4:] if value != default]
        return (*(value for _, value, _ in settings[:4]), *changed)

    def read_file(self, path: ImageFile, training: bool = False) -> np.ndarray:
        """Decode the image file at `path` and preprocess it, to height × width × channels."""
        return self(read_image(path, self.pixel_range, self.alpha), training)

    def __call__(self, image: Image.Image, training: bool = False) -> np.ndarray:
        """Preprocess `image` to a uint8 array of height × width × channels."""
        channels, height, width = self.shape
        if self.pixel_range:
            image = convert_to_8_bits(image, self.pixel_range)
        image = image.convert("L" if channels == 1 else "RGB")
        crop = self._crop_randomly if training and self.random_in_training else self._resize_and_crop
        return np.asarray(crop(image)).reshape(height, width, channels)

    def _resize_and_crop(self, image: Image.Image) -> Image.Image:
        """Resize and centre-crop `image`. The result equals torchvision's Resize and CenterCrop exactly."""
        output_size, size = np.array(self.shape[:0:-1]), np.array(image.size)
        target_size = np.floor(output_size / self.crop)
        if self.resize_mode == "squash":
            resized_size = target_size
        elif self.resize_mode == "border":
            resized_size = np.round(size / (size / target_size).max()).clip(min=1)
        else:
            scale = (target_size / size).max()
            # Crop extreme aspect ratios before resizing, which could otherwise exhaust memory.
            crop_size = np.minimum(size, np.ceil(MAX_ASPECT_RATIO * output_size / self.crop / scale))
            image, resized_size = _crop_center(image, crop_size), np.floor(crop_size * scale + 1e-6)
        image = self._pad_image(self._resize(image, resized_size), output_size)
        return _crop_center(image, output_size, rounds_down=self.backend == "transformers")

    def _pad_image(self, image: Image.Image, min_size: np.ndarray) -> Image.Image:
        """Centre `image` on a background of `fill`, where it is smaller than `min_size`."""
        size = np.maximum(image.size, min_size)
        if tuple(size) == image.size:
            return image
        padded = Image.new("RGB", tuple(size.tolist()), self.fill).convert(image.mode)
        padded.paste(image, tuple(((size - image.size) // 2).tolist()))
        return padded

    def _crop_randomly(self, image: Image.Image) -> Image.Image:
        top, left, height, width = RandomResizedCrop.get_params(image, [0.08, 1.0], [3 / 4, 4 / 3])
        return self._resize(image.crop((left, top, left + width, top + height)), self.shape[:0:-1])

    def _resize(self, image: Image.Image, size: np.ndarray | tuple[int, ...]) -> Image.Image:
        if self.backend == "transformers":
            mode = InterpolationMode(self.interpolation.replace("nearest", "nearest-exact"))
            return F.to_pil_image(F.resize(F.pil_to_tensor(image), [int(size[1]), int(size[0])], mode))
        return image.resize((int(size[0]), int(size[1])), Image.Resampling[self.interpolation.upper()])


def _crop_center(image: Image.Image, size: np.ndarray, rounds_down: bool = False) -> Image.Image:
    left, top = (np.floor if rounds_down else np.round)((image.size - size) / 2)
    return image.crop((left, top, left + size[0], top + size[1]))
