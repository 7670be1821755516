"""Detection of split directories and class directories in common dataset layouts."""

import logging
import re
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

from uq_bench.core.errors import UserError, format_truncated_list
from uq_bench.data.sources.class_directories import (
    iterate_image_paths,
    list_image_directories,
    list_top_level_images,
)
from uq_bench.data.sources.masks import MASK_DIRECTORY
from uq_bench.data.sources.source import Part

log = logging.getLogger(__name__)

PART_NAMES: dict[str, Part] = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
PART_SUFFIX = re.compile(r"[ _-]?(set|data|images)$")
UNLABELLED_DIRECTORY_NAMES = {"images", "image", "img", "imgs", "data", "unknown", "unlabeled", "unlabelled"}
"""Names of the single subdirectory that contains the images of an unlabelled split."""


def find_parts(root: Path) -> dict[Part, Path]:
    """Return the directory of each split in `root`. Without split directories, `root` is the train split."""
    directories = list_image_directories(root)
    names = {path: PART_SUFFIX.sub("", path.name.lower()) for path in directories}
    part_by_path = {path: PART_NAMES[name] for path, name in names.items() if name in PART_NAMES}
    part_by_path = part_by_path or _find_affixed_parts(root, directories)
    others = [directory.name for directory in directories if directory not in part_by_path]
    if len(directories) == 1 and others and list_image_directories(directories[0]):
        return find_parts(directories[0])  # the top-level directory of an extracted archive
    # A single directory with a split's name is a class if it directly contains images.
    if not part_by_path or (others and len(part_by_path) == 1 and list_top_level_images(*part_by_path)):
        return {"train": root}
    if others and len(part_by_path) == 1:
        raise UserError(
            f"In {root}, '{next(iter(part_by_path)).name}' looks like a split but "
            f"{format_truncated_list(map(repr, others))} like classes. Keep only split directories there, or "
            "only class directories."
        )
    if others:
        log.info("Ignoring %s in %s: not a split", format_truncated_list(map(repr, others)), root)

    parts: dict[Part, Path] = {}
    for directory, part in part_by_path.items():
        if (existing := parts.setdefault(part, directory)) != directory:
            raise UserError(f"{root} has both '{existing.name}' and '{directory.name}'. Keep one of them.")
    return _select_labelled_test({part: _unwrap_directory(path) for part, path in parts.items()})


def is_training_directory(directory: Path) -> bool:
    """Whether the name of `directory` marks a training split, as `train`, `seg_train` and `train2017` do."""
    words = re.findall("[a-z]+", PART_SUFFIX.sub("", directory.name.lower()))
    return bool(words) and PART_NAMES.get(words[-1]) == "train"


def check_class_level(directory: Path, classes: Sequence[str]) -> None:
    """Raise `UserError` if all `classes` have the same subdirectories, which could be the true classes."""
    expected = _list_subdirectories(directory / classes[0])
    if len(expected) > 1 and all(_list_subdirectories(directory / name) == expected for name in classes[1:]):
        raise UserError(
            f"In {directory}, {format_truncated_list(map(repr, classes))} all have the same subdirectories "
            f"({format_truncated_list(map(repr, sorted(expected)))}), so either level could be the classes. "
            f"If the subdirectories are, set dataset.root to one parent, such as {directory / classes[0]}. "
            f"Otherwise confirm the classes with dataset.classes=[{','.join(classes)}]."
        )


def _list_subdirectories(directory: Path) -> set[str]:
    """Return the names of the subdirectories that contain images, excluding mask directories."""
    return {
        child.name
        for child in directory.glob("[!.]*/")
        if not MASK_DIRECTORY.fullmatch(child.name) and any(iterate_image_paths(child))
    }


def _find_affixed_parts(root: Path, directories: Sequence[Path]) -> dict[Path, Part]:
    """Find splits such as `seg_train` and `seg_test`, but not classes such as `toy_train` and `test_tube`."""
    parts: dict[Path, Part] = {}
    affixes = {}
    for directory in directories:
        words = re.findall(r"[a-z]+|\d+", re.sub("(?=[A-Z][a-z])", " ", directory.name).lower())
        if part_words := [word for word in words if word in PART_NAMES]:
            parts[directory] = PART_NAMES[part_words[-1]]
            affixes[directory] = [word for word in words if word != part_words[-1]]
    classes = {directory: _list_subdirectories(_unwrap_directory(directory)) for directory in parts}
    if not any(
        parts[first] != parts[second]
        and (affixes[first] == affixes[second] or len(classes[first] & classes[second]) > 1)
        for first, second in combinations(parts, 2)
    ):
        return {}
    if not any(classes.values()):
        raise UserError(
            f"In {root}, {format_truncated_list(repr(directory.name) for directory in parts)} are named as "
            "splits, but have no class directories. Arrange the images as train/<class>/ and test/<class>/."
        )
    return parts


def _unwrap_directory(directory: Path) -> Path:
    """Return `directory`, or its only child if that has the same name, as in `train/train`."""
    inner = directory / directory.name
    is_nested = list_image_directories(directory) == [inner] and list_image_directories(inner)
    return inner if is_nested else directory


def _select_labelled_test(parts: dict[Part, Path]) -> dict[Part, Path]:
    if len(parts) > 1 and "val" in parts and not _has_labels(parts["val"], parts.get("train")):
        raise UserError(
            f"The images in {parts['val']} are not in class directories, so they have no labels; annotation "
            f"files are not read. Move each image to {parts['val'] / '<class>'}, or move "
            f"'{parts['val'].name}' out of dataset.root."
        )
    if len(parts) > 1 and "test" in parts and not _has_labels(parts["test"], parts.get("train")):
        log.warning("Ignoring %s: with no class directories, its images have no labels", parts.pop("test"))
    if "val" in parts and "test" not in parts:
        # Imported weights may have been trained on test images held out of `train`.
        log.info("There is no labelled test directory, so %s is the test set", parts["val"])
        parts["test"] = parts.pop("val")
    return parts


def _has_labels(directory: Path, training_directory: Path | None) -> bool:
    """Whether `directory` has classes. A single subdirectory such as `images` must be a training class."""
    names = [child.name for child in list_image_directories(directory)]
    if len(names) == 1 and names[0].lower() in {*UNLABELLED_DIRECTORY_NAMES, directory.name.lower()}:
        return training_directory is not None and (training_directory / names[0]).is_dir()
    return bool(names)
