"""A dataset stored as `<part>/<class>/**/<image>`."""

from collections.abc import Mapping
from functools import cache, cached_property
from pathlib import Path

from uq_bench.core.errors import format_truncated_list
from uq_bench.data.sources.class_directories import find_class_directories, label_images, list_images_by_class
from uq_bench.data.sources.file_lists import RelativeNames
from uq_bench.data.sources.masks import find_masks
from uq_bench.data.sources.preprocessing import ImagePreprocessor
from uq_bench.data.sources.source import LabelledImages, Part, Storage


class SplitDirectories:
    def __init__(self, name: str, storage: Storage, directories: Mapping[Part, Path], root: Path) -> None:
        self.name, self.storage, self.root = name, storage, root
        self.directories = {part: path for part, path in directories.items() if path.is_dir()}
        self._list_files = cache(self._list_images_and_masks)

    def list_images(self, part: Part) -> dict[str, list[Path]]:
        """Return the image files of each class of `part`, without segmentation masks."""
        return self._list_files(part)[0]

    @cached_property
    def main_part(self) -> Part:
        """The part that defines the classes."""
        return "train" if "train" in self.directories else "test"

    @cached_property
    def classes(self) -> list[str]:
        """The class names, found without listing all training images, which imported weights do not need."""
        return list(find_class_directories(self.directories[self.main_part]))

    def read(
        self, part: Part, framing: ImagePreprocessor, classes: list[str] | None = None
    ) -> LabelledImages:
        classes = classes or self.classes
        paths, labels = label_images(self.list_images(part), classes)
        pixels = self.storage.read_files(f"{self.name} {part}", paths, framing)
        directory, masks = self.directories[part], self._list_files(part)[1]
        examples = format_truncated_list(mask.relative_to(directory) for mask in masks)
        notes = [f"{len(masks)} segmentation masks in {directory.name} are excluded: {examples}"]
        files = RelativeNames(self.root, paths)
        return LabelledImages(pixels, labels, classes, directory, notes if masks else [], files)

    def _list_images_and_masks(self, part: Part) -> tuple[dict[str, list[Path]], list[Path]]:
        by_class, all_masks = list_images_by_class(self.directories[part]), []
        for name, paths in by_class.items():
            if masks := find_masks(paths):
                by_class[name] = [path for path in paths if path not in masks]
                all_masks += sorted(masks)
        return by_class, all_masks
