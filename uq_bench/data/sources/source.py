"""The dataset interface: labelled images for training and testing."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from uq_bench.core.cache import Arrays, Cache, ChunkedArray, compute_uncached
from uq_bench.core.digests import compute_digest, compute_listing_digest
from uq_bench.data.sources.file_lists import compute_files_digest
from uq_bench.data.sources.image_files import ImageFile
from uq_bench.data.sources.preprocessing import ImagePreprocessor
from uq_bench.data.sources.streaming import ImageFiles

Part = Literal["train", "val", "test"]
DecodedPart = tuple[np.ndarray, np.ndarray, Sequence[str]]
"""Pixels, labels and class names."""

MAX_DECODED_BYTES = 4 * 2**30


@dataclass(frozen=True)
class LabelledImages:
    pixels: np.ndarray | ImageFiles
    """Images × height × width × channels: uint8, or float32 in [0, 1]."""
    labels: np.ndarray
    """Indices into `classes`."""
    classes: Sequence[str]
    directory: Path | None = None
    """The directory that was searched for the image files, if there was one."""
    notes: Sequence[str] = ()
    """Report notes on the files excluded during reading."""
    files: Sequence[str] | None = None
    """The path of each image relative to the dataset, if the images are files."""
    groups: np.ndarray | None = None
    """An integer for each image, such as its patient. Images with equal values stay in one split."""

    @cached_property
    def fingerprint(self) -> str:
        return compute_digest(
            self.pixels.fingerprint if isinstance(self.pixels, ImageFiles) else self.pixels, self.labels
        )


@dataclass(frozen=True)
class Storage:
    """The dataset root directory, download permission, cache of decoded images and worker count."""

    root: Path
    download: bool = False
    cache: Cache = compute_uncached
    workers: int = 0

    def read_files(
        self, name: str, paths: Sequence[ImageFile], framing: ImagePreprocessor
    ) -> np.ndarray | ImageFiles:
        """Decode `paths` into the cache, or stream them if they are too large or randomly cropped.

        In both cases an unreadable file raises `UserError` in this call.
        """
        files, listing = ImageFiles(paths, framing, self.workers), compute_files_digest(paths)
        if np.prod(files.shape) <= MAX_DECODED_BYTES and not framing.random_in_training:
            pixels = ChunkedArray(len(paths), files.decode_all(f"Decoding {name}"))
            identity = [listing, framing.key]
            return self.cache("images", name, identity, [__name__], lambda: {"pixels": pixels})["pixels"]

        def check_files() -> Arrays:
            contents, hashes = files.check_all(f"Checking {name}")
            return {"digest": np.array([contents]), "hashes": hashes}

        checked = self.cache("checks", name, ["streamed", listing, framing.key], [__name__], check_files)
        fingerprint = compute_digest(checked["digest"].item(), framing.key)
        return replace(files, fingerprint=fingerprint, content_hashes=checked["hashes"])


class Source(ABC):
    """Base class of datasets. Subclasses implement `read`, and may override `has` and `location`."""

    has_official_splits = False
    """Whether the test part is published. If so, duplicates of training images are not excluded from it."""
    is_training_only = False
    """Whether the images are declared as a training split, with no test split beside it."""

    def __init__(self, name: str, storage: Storage, framing: ImagePreprocessor | None = None) -> None:
        """Initialise the source. `framing` is the requested preprocessing, for images of no fixed size."""
        self.name, self.storage, self.framing = name, storage, framing

    @abstractmethod
    def read(self, part: Part) -> LabelledImages:
        """Return all images and labels of `part`."""

    def has(self, part: Part) -> bool:
        """Whether the dataset has `part`. A missing validation or test part is held out of the others."""
        return part != "val"

    @property
    def location(self) -> Path:
        return self.storage.root / self.name

    def read_cached(self, part: Part, files: list[Path], decode: Callable[[], DecodedPart]) -> LabelledImages:
        """Return the result of `decode`, which is cached until one of `files` changes."""

        def compute_arrays() -> Arrays:
            return dict(zip(("pixels", "labels", "classes"), map(np.asarray, decode()), strict=True))

        identity, modules = [self.name, part, compute_listing_digest(files)], [type(self).__module__]
        arrays = self.storage.cache("images", f"{self.name} {part}", identity, modules, compute_arrays)
        return LabelledImages(arrays["pixels"], arrays["labels"].astype(np.int64), arrays["classes"].tolist())
