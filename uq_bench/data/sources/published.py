"""Base class of published datasets, read from the official files or from a copy as image directories."""

import re
from abc import abstractmethod
from collections.abc import Sequence

from uq_bench.data.sources.preprocessing import ImagePreprocessor, Shape
from uq_bench.data.sources.source import LabelledImages, Part, Source, Storage
from uq_bench.data.sources.split_directories import SplitDirectories


class PublishedSource(Source):
    has_official_splits = True
    shape: Shape
    classes: Sequence[str] = ()
    """The official class names in label order. Optional if that is the sorted order."""

    def __init__(self, name: str, storage: Storage, framing: ImagePreprocessor | None = None) -> None:
        super().__init__(name, storage)
        self._directory_copy = SplitDirectories(
            name, storage, {"train": self.location / "train", "test": self.location / "test"}, self.location
        )
        self.is_copy = "test" in self._directory_copy.directories

    @abstractmethod
    def read_official(self, part: Part) -> LabelledImages: ...

    def has(self, part: Part) -> bool:
        return part in self._directory_copy.directories if self.is_copy else super().has(part)

    def read(self, part: Part) -> LabelledImages:
        if self.is_copy:
            return self._directory_copy.read(part, ImagePreprocessor(self.shape), self._order_copy_classes())
        return self.read_official(part)

    def _order_copy_classes(self) -> list[str]:
        """Return the copy's class names, in the official order if they match the official names."""
        names = self._directory_copy.classes
        name_by_key = {_normalize_name(name): name for name in names}
        if len(name_by_key) == len(names) and name_by_key.keys() <= set(map(_normalize_name, self.classes)):
            return [name_by_key.get(_normalize_name(name), name) for name in self.classes]
        return names


def _normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()
