"""User images: one directory per class, optionally below split directories."""

from pathlib import Path
from typing import Any

from uq_bench.core.errors import UserError
from uq_bench.data.sources.image_statistics import ImageStatistics, measure_images
from uq_bench.data.sources.layout import find_parts
from uq_bench.data.sources.preprocessing import ImagePreprocessor
from uq_bench.data.sources.source import LabelledImages, Part, Storage
from uq_bench.data.sources.split_directories import SplitDirectories
from uq_bench.data.sources.user_images import UserImages


class Folder(UserImages):
    """The images below `root`."""

    def __init__(
        self,
        name: str,
        storage: Storage,
        framing: ImagePreprocessor | None = None,
        *,
        root: str | None,
        **options: Any,
    ) -> None:
        if root is None:
            raise UserError(
                "dataset=folder needs dataset.root, the directory with one subdirectory per class."
            )
        self.root = Path(root).expanduser().absolute()
        if not self.root.is_dir():
            raise UserError(f"dataset.root: there is no directory {self.root}.")
        self._parts = SplitDirectories(name, storage, find_parts(self.root), self.root)
        self.classes = self._parts.classes
        super().__init__(name, storage, framing, **options)

    def has(self, part: Part) -> bool:
        return part in self._parts.directories

    def read(self, part: Part) -> LabelledImages:
        return self._parts.read(part, self.framing)

    def measure_part(self, part: Part) -> ImageStatistics:
        paths = [path for paths in self._parts.list_images(part).values() for path in paths]
        return measure_images(f"{self.name} {part}", paths, self.storage.cache)
