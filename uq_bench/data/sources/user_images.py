"""Base class of a user's own images, whose size and pixel scale are measured rather than known."""

import logging
from abc import abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from uq_bench.core.errors import UserError
from uq_bench.core.options import Literal, PositiveFloat
from uq_bench.data.sources.image_statistics import ImageStatistics
from uq_bench.data.sources.pixel_values import PixelRange, fits_nominal_range
from uq_bench.data.sources.preprocessing import ImagePreprocessor, Shape
from uq_bench.data.sources.source import Part, Source, Storage

log = logging.getLogger(__name__)

MAX_SIDE_LENGTH = 224


def resolve_file(root: str | None, dataset: str, description: str) -> Path:
    """Return the absolute path of `root`, which `dataset` requires to be the file of `description`."""
    if not root:
        raise UserError(f"dataset={dataset} needs dataset.root, the path of {description}.")
    if not (path := Path(root).expanduser().absolute()).is_file():
        raise UserError(f"dataset.root: there is no file {path}. dataset={dataset} needs {description}.")
    return path


class UserImages(Source):
    """A subclass sets `root` and `classes`, and can answer `has`, before it calls this constructor.

    conf/dataset/folder.yaml documents the options, which override `framing`.
    """

    framing: ImagePreprocessor
    root: Path
    classes: list[str]

    def __init__(
        self,
        name: str,
        storage: Storage,
        framing: ImagePreprocessor | None = None,
        *,
        size: int | list[int] | None = None,
        resize_mode: Literal["center", "squash", "border"] | None = None,
        crop_fraction: PositiveFloat | None = None,
        pixel_range: list[float] | None = None,
        alpha: Literal["white", "drop"] | None = None,
    ) -> None:
        super().__init__(name, storage)
        sides = [size, size] if isinstance(size, int) else size
        if sides is not None and (len(sides) != 2 or min(sides) < 1):
            raise UserError(f"dataset.size must be a positive integer or [height,width], not {size}.")
        if pixel_range is not None and (len(pixel_range) != 2 or pixel_range[0] >= pixel_range[1]):
            raise UserError(f"dataset.pixel_range must be [low,high] with low < high, not {pixel_range}.")
        parts: list[Part] = ["train", "test", "val"]
        self._statistics = [self.measure_part(part) for part in parts if self.has(part)]
        base = framing or ImagePreprocessor(self._compute_median_shape())
        overrides: dict[str, Any] = {
            "shape": sides and (base.shape[0], *sides),
            "resize_mode": resize_mode,
            "crop": crop_fraction,
            "pixel_range": tuple(pixel_range or base.pixel_range or self._select_pixel_range() or ()),
            "alpha": alpha or (any(part.alpha_is_data for part in self._statistics) and "drop"),
        }
        self.framing = replace(base, **{field: value for field, value in overrides.items() if value})

    @abstractmethod
    def measure_part(self, part: Part) -> ImageStatistics: ...

    @property
    def location(self) -> Path:
        return self.root

    @property
    def has_alpha(self) -> bool:
        return any(part.has_alpha for part in self._statistics)

    @property
    def has_native_size(self) -> bool:
        """Whether every training image already has the height and width of `framing`."""
        return bool((self._statistics[0].shapes[:, 1:] == self.framing.shape[1:]).all())

    def log_conversions(self) -> None:
        """Log each conversion of pixel values that `framing` applies to these files."""
        if self.framing.pixel_range:
            log.info("Scaling pixel values to 8 bits: dataset.pixel_range=[%g,%g]", *self.framing.pixel_range)
        if self.has_alpha:
            action = "Dropping the alpha band" if self.framing.alpha == "drop" else "Compositing over white"
            log.info("%s: dataset.alpha=%s", action, self.framing.alpha)

    def _compute_median_shape(self) -> Shape:
        """Return the median training image size, up to `MAX_SIDE_LENGTH`, and the maximum channel count."""
        shapes = self._statistics[0].shapes
        sides = np.median(shapes[:, 1:], axis=0)
        height, width = (sides * min(1, MAX_SIDE_LENGTH / sides.max())).round().clip(min=1)
        return int(shapes[:, 0].max()), int(height), int(width)

    def _select_pixel_range(self) -> PixelRange | None:
        """Return the range of the training images, or None where the nominal range keeps their contrast."""
        ranges: dict[str, PixelRange] = {}
        for part in reversed(self._statistics):
            ranges |= part.pixel_ranges
        if all(fits_nominal_range(bounds, pixel_type) for pixel_type, bounds in ranges.items()):
            return None
        if len(ranges) > 1:
            summary = " and ".join(f"{name} from {low:g} to {high:g}" for name, (low, high) in ranges.items())
            raise UserError(
                f"{self.root} mixes pixel types: {summary}. Convert the files to one type, or set "
                "dataset.pixel_range=[low,high] to the values that map to black and white in all of them."
            )
        return next(iter(ranges.values()))
