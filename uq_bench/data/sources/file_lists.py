"""Lazy sequences of image files, which create an item only when it is accessed."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from uq_bench.core.digests import compute_listing_digest
from uq_bench.data.sources.image_files import EmbeddedImage, ImageFile


@dataclass(frozen=True)
class JoinedPaths(Sequence[Path]):
    """`directory / name` for each of `names`. A `Path` takes several times the memory of its name."""

    directory: Path
    names: Sequence[str]

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, row: Any) -> Any:
        return self.directory / self.names[row]


@dataclass(frozen=True)
class RelativeNames(Sequence[str]):
    """Each of `paths` relative to `directory`, with forward slashes."""

    directory: Path
    paths: Sequence[Path]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, row: Any) -> Any:
        return str(self.paths[row]).removeprefix(f"{self.directory}{os.sep}").replace(os.sep, "/")


@dataclass(frozen=True)
class EmbeddedImages(Sequence[EmbeddedImage]):
    """The images inside the array or table that `name` describes. `digest` changes with `contents`."""

    name: str
    contents: Any
    """A sequence of values for `EmbeddedImage.content`."""
    digest: str

    def __len__(self) -> int:
        return len(self.contents)

    def __getitem__(self, row: Any) -> Any:
        return EmbeddedImage(f"row {row} of {self.name}", self.contents[row])


def compute_files_digest(files: Sequence[ImageFile]) -> str:
    """Return a digest that changes when one of `files` does, without decoding them."""
    if isinstance(files, EmbeddedImages):
        return files.digest
    return compute_listing_digest(file for file in files if isinstance(file, Path))
