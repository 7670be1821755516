"""ImageNet, streamed from `train/<wnid>/` and `val/<wnid>/`, which is the test set. It needs no devkit."""

from dataclasses import replace
from pathlib import Path

from uq_bench.core.errors import UserError
from uq_bench.data.sources.preprocessing import ImagePreprocessor
from uq_bench.data.sources.source import LabelledImages, Part, Source, Storage
from uq_bench.data.sources.split_directories import SplitDirectories

DEFAULT_PREPROCESSOR = ImagePreprocessor((3, 224, 224), crop=224 / 256)


class ImageNet(Source):
    has_official_splits = True
    framing: ImagePreprocessor

    def __init__(self, name: str, storage: Storage, framing: ImagePreprocessor | None = None) -> None:
        super().__init__(name, storage, replace(framing or DEFAULT_PREPROCESSOR, random_in_training=True))
        directories: dict[Part, Path] = {"train": self.location / "train", "test": self.location / "val"}
        self._parts = SplitDirectories(name, storage, directories, self.location)
        if not self.has("test"):
            raise UserError(
                f"There is no {self.location / 'val'}. ImageNet is not downloaded automatically: get it from "
                "https://image-net.org, with one directory per class in train/ and val/, or set paths.data."
            )

    def has(self, part: Part) -> bool:
        return part in self._parts.directories

    def read(self, part: Part) -> LabelledImages:
        return self._parts.read(part, self.framing)
