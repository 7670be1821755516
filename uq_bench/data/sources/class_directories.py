"""Discovery of images and classes in `<directory>/<class>/**/<image>`."""

import logging
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

import numpy as np

from uq_bench.core.errors import UserError, format_truncated_list
from uq_bench.data.sources.image_files import get_image_suffixes

log = logging.getLogger(__name__)

_SYSTEM_DIRECTORIES = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "lost+found"}


def _is_image(name: str) -> bool:
    return _is_visible(name) and os.path.splitext(name)[1].lower() in get_image_suffixes()  # noqa: PTH122


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name not in _SYSTEM_DIRECTORIES


def sort_naturally(names: Iterable[str]) -> list[str]:
    """Sort `names`, comparing digit sequences numerically: 2 precedes 10."""

    def get_sort_key(name: str) -> tuple[list[int | str], str]:
        return [int(token) if i % 2 else token for i, token in enumerate(re.split(r"(\d+)", name))], name

    return sorted(names, key=get_sort_key)


def iterate_image_paths(directory: Path) -> Iterator[Path]:
    visited = set(map(str, directory.resolve().parents))
    for parent, subdirectories, names in os.walk(directory, onerror=_raise_listing_error, followlinks=True):
        if (
            real_path := os.path.realpath(parent)
        ) in visited:  # a symlink to an ancestor or a visited directory
            subdirectories.clear()
            continue
        visited.add(real_path)
        subdirectories[:] = sorted(filter(_is_visible, subdirectories))
        yield from map(Path(parent).joinpath, sorted(filter(_is_image, names)))


def _raise_listing_error(error: OSError) -> NoReturn:
    raise UserError(f"Cannot list {error.filename} ({error.strerror}). Fix its permissions or move it.")


def _list_children(directory: Path) -> list[Path]:
    try:
        return sorted(child for child in directory.iterdir() if _is_visible(child.name))
    except OSError as error:
        _raise_listing_error(error)


def list_image_directories(directory: Path) -> list[Path]:
    """Return the subdirectories of `directory` that contain an image at any depth."""
    return [
        child for child in _list_children(directory) if child.is_dir() and any(iterate_image_paths(child))
    ]


def list_top_level_images(directory: Path) -> list[Path]:
    return [child for child in _list_children(directory) if _is_image(child.name) and child.is_file()]


def find_class_directories(directory: Path) -> dict[str, Path]:
    """Map each class name to its subdirectory of `directory`, in label order."""
    # macOS and Linux use different Unicode normal forms for file names.
    children = list_image_directories(directory)
    directories = {unicodedata.normalize("NFC", child.name): child for child in children}
    if not directories:
        raise UserError(
            f"{directory} has no class directories with images. Expected {directory / '<class>' / '<image>'}."
        )
    return {name: directories[name] for name in sort_naturally(directories)}


def list_images_by_class(directory: Path) -> dict[str, list[Path]]:
    by_class = {
        name: list(iterate_image_paths(child)) for name, child in find_class_directories(directory).items()
    }
    if top_level_images := list_top_level_images(directory):
        names = format_truncated_list(path.name for path in top_level_images)
        log.info("Ignoring %s in %s: not in a class directory", names, directory)
    return by_class


def label_images(
    by_class: Mapping[str, Sequence[Path]], classes: Sequence[str]
) -> tuple[list[Path], np.ndarray]:
    """Return the paths of `by_class` and their indices in `classes`, which may be a superset of its keys."""
    label_by_name = {name: label for label, name in enumerate(classes)}
    if unknown := [name for name in by_class if name not in label_by_name]:
        raise UserError(
            f"The training images lack the class {format_truncated_list(map(repr, unknown))}, "
            f"to which {by_class[unknown[0]][0]} belongs. Add the training directory of each such class, "
            "or remove its directory from this split."
        )
    names = sorted(by_class, key=label_by_name.__getitem__)
    labels = np.repeat([label_by_name[name] for name in names], [len(by_class[name]) for name in names])
    return [path for name in names for path in by_class[name]], labels
