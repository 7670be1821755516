"""Base class of datasets that give a label, and optionally a split and a group, for each image."""

import logging
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, combinations
from typing import Any, Literal

import numpy as np

from uq_bench.core.errors import UserError, format_truncated_list
from uq_bench.data.sources.class_directories import sort_naturally
from uq_bench.data.sources.image_files import ImageFile
from uq_bench.data.sources.image_statistics import ImageStatistics, measure_images
from uq_bench.data.sources.layout import PART_NAMES, PART_SUFFIX
from uq_bench.data.sources.source import LabelledImages, Part
from uq_bench.data.sources.streaming import ImageFiles
from uq_bench.data.sources.user_images import UserImages

log = logging.getLogger(__name__)

Role = Literal["task", "shifted", "ood"]
"""How a run uses a dataset. An OOD set needs no labels, and only a task needs consistent splits."""

PART_ORDER: tuple[Part, ...] = ("train", "val", "test")
MISSING_VALUES = {"", "nan", "NaN", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null"}
INTEGRAL_FLOAT = re.compile(r"(-?\d+)[.,]0+")


@dataclass
class AnnotatedPart:
    images: Sequence[ImageFile]
    labels: Sequence[str] | None
    """The results of `format_value`, so an empty string is a missing label. None if all are missing."""
    groups: Sequence[str] | None = None
    files: Sequence[str] | None = None


def format_value(value: object) -> str:
    """Return a label or a group as text, which is empty if it is missing. 3.0 becomes "3"."""
    text = value.decode(errors="replace") if isinstance(value, bytes) else "" if value is None else str(value)
    text = unicodedata.normalize("NFC", text.strip())
    if match := INTEGRAL_FLOAT.fullmatch(text):
        return match[1]
    return "" if text in MISSING_VALUES else text


def parse_part(name: str) -> Part | None:
    """Return the part that the split `name` denotes, such as `val` for "Validation set"."""
    return PART_NAMES.get(PART_SUFFIX.sub("", name.lower()))


class AnnotatedImages(UserImages):
    """A subclass calls `index_parts` before `UserImages.__init__`."""

    notes: Sequence[str] = ()

    def index_parts(
        self, parts: Mapping[Part | None, AnnotatedPart], role: Role, classes: Sequence[str] | None = None
    ) -> None:
        """Validate and encode the labels and groups of `parts`.

        Args:
            parts: The key None denotes a dataset without splits.
            classes: The class names, if the labels are indices into them. None sorts the labels naturally.
        """
        self._parts = self._select_parts(parts, role)
        self.is_training_only = "train" in parts and "test" not in self._parts
        self._labels = self._encode_labels(role, classes)
        self._groups = self._encode_groups()
        if role == "task":
            self._check_training_classes()
            self._check_groups()

    def has(self, part: Part) -> bool:
        return part in self._parts

    def read(self, part: Part) -> LabelledImages:
        return LabelledImages(
            self.read_pixels(part),
            self._labels[part],
            self.classes,
            notes=self.notes,
            files=self._parts[part].files,
            groups=self._groups.get(part),
        )

    def read_pixels(self, part: Part) -> np.ndarray | ImageFiles:
        return self.storage.read_files(f"{self.name} {part}", self._parts[part].images, self.framing)

    def measure_part(self, part: Part) -> ImageStatistics:
        return measure_images(f"{self.name} {part}", self._parts[part].images, self.storage.cache)

    def _select_parts(
        self, parts: Mapping[Part | None, AnnotatedPart], role: Role
    ) -> dict[Part, AnnotatedPart]:
        selected = {name or "train": part for name, part in parts.items() if len(part.images)}
        if not selected:
            raise UserError(f"{self.location} has no images.")
        if (
            role != "ood"
            and len(selected) > 1
            and "test" in selected
            and not any(selected["test"].labels or ())
        ):
            log.warning("Ignoring the test split of %s: its images have no labels", self.location)
            del selected["test"]
        if "val" in selected and "test" not in selected:
            log.info("%s has no labelled test split, so its validation split is the test set", self.location)
            selected["test"] = selected.pop("val")
        return selected

    def _encode_labels(self, role: Role, classes: Sequence[str] | None) -> dict[Part, np.ndarray]:
        if role == "ood":
            self.classes = ["ood"]
            return {name: np.zeros(len(part.images), np.int64) for name, part in self._parts.items()}
        columns = {name: part.labels or [""] for name, part in self._parts.items()}
        values = sort_naturally(set(chain(*columns.values())) - {""})
        self.classes = list(classes or values)
        keys = map(str, range(len(classes))) if classes else values
        return self._encode_columns(columns, {key: index for index, key in enumerate(keys)}, "label")

    def _encode_groups(self) -> dict[Part, np.ndarray]:
        if all(part.groups is None for part in self._parts.values()):
            return {}
        columns = {name: part.groups or [""] for name, part in self._parts.items()}
        self._group_names = sorted(set(chain(*columns.values())) - {""})
        return self._encode_columns(
            columns, {name: code for code, name in enumerate(self._group_names)}, "group"
        )

    def _encode_columns(
        self, columns: Mapping[Part, Sequence[str]], codes: Mapping[str, int], noun: str
    ) -> dict[Part, np.ndarray]:
        encoded = {}
        for part, values in columns.items():
            encoded[part] = np.fromiter((codes.get(value, -1) for value in values), np.int64, len(values))
            for row in np.flatnonzero(encoded[part] < 0)[:1].tolist():
                image = self._parts[part].images[row]
                raise UserError(
                    f"The {noun} of {image} is {values[row]}, but the {len(codes)} classes need 0 to "
                    f"{len(codes) - 1}."
                    if values[row]
                    else f"There is no {noun} for {image}. Add it, or remove the image."
                )
        return encoded

    def _check_training_classes(self) -> None:
        for part, labels in self._labels.items() if self.has("train") else ():
            if (is_unknown := ~np.isin(labels, self._labels["train"])).any():
                names = [repr(self.classes[label]) for label in np.unique(labels[is_unknown])]
                image = self._parts[part].images[int(is_unknown.argmax())]
                raise UserError(
                    f"The training split of {self.location} lacks the class {format_truncated_list(names)}, "
                    f"which the {part} split has, as in {image}. "
                    "Correct the label, or add training images of the class."
                )

    def _check_groups(self) -> None:
        for first, second in combinations([part for part in PART_ORDER if part in self._groups], 2):
            if len(shared := np.intersect1d(self._groups[first], self._groups[second])):
                names = format_truncated_list(repr(self._group_names[code]) for code in shared)
                raise UserError(
                    f"In {self.location}, the group {names} has images in both the {first} and the {second} "
                    "split. Keep each group in one split. In a manifest, dataset.split_column=null divides "
                    "the images by group, and dataset.group_column=null ignores the groups."
                )


def select_column(
    header: Sequence[str], setting: str, requested: str | None, defaults: Sequence[str], role: Role
) -> int | None:
    """Return the index of the column `requested`, or with "auto" of the first of `defaults` in `header`.

    Letter case, spaces and punctuation are ignored. Only a task must have a column that it names.
    """
    if requested is None:
        return None
    is_strict = requested != "auto" and role == "task"
    for name in [requested] * (requested != "auto") + [*defaults] * (not is_strict):
        exact = [index for index, other in enumerate(header) if other == name and name == requested]
        key = normalize_header(name)
        matches = exact or [index for index, other in enumerate(header) if normalize_header(other) == key]
        if len(matches) > 1:
            raise UserError(f"It has {len(matches)} columns named '{name}'. Rename all but one.")
        if matches:
            return matches[0]
    if is_strict:
        raise create_column_error(header, setting, requested)
    return None


def create_column_error(header: Sequence[str], setting: str, name: Any) -> UserError:
    return UserError(
        f"It has no column '{name}'. Set dataset.{setting} to one of: {format_truncated_list(header, 20)}."
    )


def normalize_header(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()
