"""Pixel values: their conversion to 8 bits on one scale for a whole dataset, and their hash per image."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image
from PIL.TiffImagePlugin import BITSPERSAMPLE, SAMPLEFORMAT
from xxhash import xxh3_64_intdigest

PixelRange = tuple[float, float]
"""The stored values that map to 0 and to 255."""

NOMINAL_MAXIMA = {"int8": 255.0, "integer": 65535.0, "rgb16": 65535.0, "float": 1.0}
MIN_RANGE_FRACTION = 0.25
"""Values that span less of a range than this would keep fewer than 64 of the 256 levels."""
OUTLIER_FRACTION = 0.001
RGB16_RAW_MODE = re.compile(r"(RGB[AX]?;16)([BLN])")
QUANTIZATION_TOLERANCE = 1e-4
"""In 8-bit levels. It covers the float32 rounding error of a division by 255."""


def get_pixel_type(image: Image.Image) -> str:
    """Return "uint8" or a key of `NOMINAL_MAXIMA`. "rgb16" is visible only before `image` is loaded."""
    if image.mode == "F":
        return "float"
    if image.mode.startswith("I"):
        return "integer"
    if image.mode == "L" and _get_tiff_tag(image, SAMPLEFORMAT) == 2:
        return "int8"
    is_rgb16 = any(RGB16_RAW_MODE.search(str(tile.args)) for tile in getattr(image, "tile", ()))
    return "rgb16" if is_rgb16 else "uint8"


def read_pixel_values(image: Image.Image) -> np.ndarray:
    """Return the values that the file stores, without an alpha band."""
    pixel_type = get_pixel_type(image)
    if pixel_type == "rgb16":
        low_bytes = _read_low_bytes(image)
        return (256 * np.asarray(image, np.uint16) + low_bytes)[..., :3]
    values = np.asarray(image)
    # Pillow reads int8 as uint8, and uint32 as int32.
    if pixel_type == "int8":
        return values.view(np.int8)
    is_uint32 = _get_tiff_tag(image, BITSPERSAMPLE) == 32 and _get_tiff_tag(image, SAMPLEFORMAT) == 1
    return values.view(np.uint32) if is_uint32 else values


def convert_to_8_bits(image: Image.Image, pixel_range: PixelRange | None) -> Image.Image:
    """Map `pixel_range`, or else the nominal range of the pixel type, to 0–255. NaN maps to 0."""
    pixel_type = get_pixel_type(image)
    if pixel_type == "uint8" or (pixel_range is None and pixel_type in ("int8", "rgb16")):
        return image
    low, high = pixel_range or (0.0, NOMINAL_MAXIMA[pixel_type])
    values = read_pixel_values(image)
    minimum, maximum = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
    if minimum < maximum and (minimum > high or maximum < low):
        raise ValueError(
            f"its values, {minimum:g} to {maximum:g}, are all outside dataset.pixel_range=[{low:g},{high:g}]"
        )
    converted = Image.fromarray(_scale_to_8_bits(values, low, high))
    if image.mode == "RGBA":
        converted.putalpha(image.getchannel("A"))
    return converted


def get_array_pixel_type(pixels: np.ndarray) -> str:
    return "uint8" if pixels.dtype == np.uint8 else "integer" if pixels.dtype.kind in "iu" else "float"


def convert_array_to_8_bits(pixels: np.ndarray, pixel_range: PixelRange | None) -> np.ndarray:
    """Apply the mapping of `convert_to_8_bits` to an array of images."""
    if (pixel_type := get_array_pixel_type(pixels)) == "uint8":
        return pixels
    low, high = pixel_range or (0.0, NOMINAL_MAXIMA[pixel_type])
    images = (_scale_to_8_bits(image, low, high) for image in pixels)
    return np.fromiter(images, (np.uint8, pixels.shape[1:]), len(pixels))


def _scale_to_8_bits(values: np.ndarray, low: float, high: float) -> np.ndarray:
    float_type = np.promote_types(np.result_type(values, 1.0), np.float32)
    clipped = np.nan_to_num(values, nan=low).astype(float_type).clip(low, high)
    return ((clipped - low) * (255 / (high - low))).clip(0, 255).round().astype(np.uint8)


def estimate_pixel_range(samples: Sequence[np.ndarray]) -> PixelRange:
    """Return the extremes of `samples`, or quantiles where hot pixels or no-data values dominate those."""
    values = np.concatenate(samples)
    if not values.size:
        return 0.0, 0.0
    minimum, maximum = float(values.min()), float(values.max())
    interior = values[(values > minimum) & (values < maximum)]
    if interior.size:
        low, high = np.quantile(interior, [OUTLIER_FRACTION, 1 - OUTLIER_FRACTION], method="nearest").tolist()
        if 0 < high - low < MIN_RANGE_FRACTION * (maximum - minimum):
            return low, high
    return minimum, maximum


def fits_nominal_range(pixel_range: PixelRange, pixel_type: str) -> bool:
    """Whether the nominal range of `pixel_type` keeps the contrast of values in `pixel_range`."""
    low, high = (value / NOMINAL_MAXIMA[pixel_type] for value in pixel_range)
    tolerance = 0.0 if pixel_type == "int8" else 0.01
    return low == high or (low >= -tolerance and high <= 1 + tolerance and high - low >= MIN_RANGE_FRACTION)


def _get_tiff_tag(image: Image.Image, tag: int) -> int | None:
    """Return the value of `tag` for the first band. Both tags that are read here default to 1."""
    tags = getattr(image, "tag_v2", None)
    return None if tags is None else tags.get(tag, (1,))[0]


def _read_low_bytes(image: Image.Image) -> np.ndarray:
    """Read the low bytes of 16-bit RGB by swapping the byte order, as Pillow keeps only the high byte."""

    def swap_byte_order(argument: Any) -> Any:
        if isinstance(argument, tuple):
            return tuple(map(swap_byte_order, argument))
        match = RGB16_RAW_MODE.fullmatch(str(argument))
        return match[1] + ("L" if match[2] == "B" else "B") if match else argument

    with Image.open(image.fp, formats=[str(image.format)]) as copy:  # type: ignore[attr-defined]
        copy.tile = [tile._replace(args=swap_byte_order(tile.args)) for tile in copy.tile]
        return np.asarray(copy)


def hash_images(pixels: np.ndarray) -> np.ndarray:
    """Hash along the first axis of `pixels`. A float copy of an 8-bit image has the hash of the original."""
    images = pixels if pixels.dtype == np.uint8 else map(quantize_if_lossless, pixels)
    return np.fromiter((xxh3_64_intdigest(image.tobytes()) for image in images), np.uint64, len(pixels))


def quantize_if_lossless(image: np.ndarray) -> np.ndarray:
    levels = (255 * image).round().clip(0, 255)
    return levels.astype(np.uint8) if np.abs(255 * image - levels).max() < QUANTIZATION_TOLERANCE else image
