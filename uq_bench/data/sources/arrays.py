"""Base class of datasets whose images are arrays of one size."""

from dataclasses import replace
from typing import cast

import numpy as np

from uq_bench.core.digests import compute_digest
from uq_bench.core.errors import UserError
from uq_bench.data.sources.annotated import AnnotatedImages, AnnotatedPart, format_value
from uq_bench.data.sources.file_lists import EmbeddedImages
from uq_bench.data.sources.image_statistics import ImageStatistics, measure_array
from uq_bench.data.sources.pixel_values import convert_array_to_8_bits
from uq_bench.data.sources.source import Part
from uq_bench.data.sources.streaming import ImageFiles

CHANNEL_COUNTS = (1, 3, 4)


class ArrayImages(AnnotatedImages):
    """Its parts come from `create_array_part`."""

    def measure_part(self, part: Part) -> ImageStatistics:
        return measure_array(self._get_images(part).contents)

    def read_pixels(self, part: Part) -> np.ndarray | ImageFiles:
        images, framing = self._get_images(part), self.framing
        pixels = convert_array_to_8_bits(images.contents, framing.pixel_range)
        if pixels.shape[1:] == (*framing.shape[1:], framing.shape[0]) and framing.crop == 1:
            return pixels
        contents = pixels[..., 0] if pixels.shape[3] == 1 else pixels
        images = replace(images, contents=contents, digest=compute_digest(pixels))
        return self.storage.read_files(f"{self.name} {part}", images, framing)

    def _get_images(self, part: Part) -> EmbeddedImages:
        return cast(EmbeddedImages, self._parts[part].images)


def create_array_part(
    name: str, images: np.ndarray, labels: np.ndarray | None, groups: np.ndarray | None = None
) -> AnnotatedPart:
    """Validate one part's arrays. `images` has channels first, last or not at all; `name` describes it."""
    pixels = images[..., None] if images.ndim == 3 else images
    if pixels.ndim == 4 and pixels.shape[3] not in CHANNEL_COUNTS:
        pixels = pixels.transpose(0, 2, 3, 1)
    is_valid = pixels.ndim == 4 and pixels.shape[3] in CHANNEL_COUNTS and all(pixels.shape[1:])
    if not is_valid or pixels.dtype.kind not in "buif":
        raise UserError(
            f"{name} must be numbers of shape images × height × width, optionally with 1, 3 or 4 channels, "
            f"not {images.dtype} of {images.shape}. Volumes are not supported."
        )

    def format_column(noun: str, values: np.ndarray | None) -> list[str] | None:
        if values is None:
            return None
        if values.shape not in ((len(images),), (len(images), 1)):
            raise UserError(
                f"{name} has {len(images)} images, but its {noun}s have the shape {values.shape}. Each image "
                f"needs one {noun}: multi-label and one-hot arrays are not supported."
            )
        return list(map(format_value, values.ravel().astype(int if values.dtype == bool else object)))

    return AnnotatedPart(
        EmbeddedImages(name, pixels, ""), format_column("label", labels), format_column("group", groups)
    )
