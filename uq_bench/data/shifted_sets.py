"""Labelled images of the task's classes from another origin, such as another hospital or camera."""

from dataclasses import dataclass

import numpy as np

from uq_bench.core.errors import UserError, format_truncated_list
from uq_bench.core.seeds import SeedName
from uq_bench.data.duplicates import get_content_hashes
from uq_bench.data.module import ImageDataModule
from uq_bench.data.splits import OodSplit, StoredSplit
from uq_bench.records.splits import SHIFTED_FAMILY, format_split_name


@dataclass
class ShiftedSet(OodSplit):
    """`original` in the task's shape, with its labels."""

    def __post_init__(self) -> None:
        self.labels = self.original.labels


def create_shifted_set(
    name: str, split: StoredSplit, task: ImageDataModule, max_count: int | None
) -> tuple[ShiftedSet, list[str]]:
    """Return `split` as `shifted/<name>`, with at most `max_count` images, and notes on those excluded.

    Classes are matched by name. Images of other classes, and the task's images other than its test images,
    are excluded.
    """
    if 2 in (split.shape[0], task.shape[0]) and split.shape != task.shape:
        raise UserError(f"{name} cannot be a shifted set: of it and the task, only one has 2-D points.")
    title, names, notes = format_split_name(SHIFTED_FAMILY, name), split.images.classes, []
    task_labels = {class_name: label for label, class_name in enumerate(task.classes)}
    label_map = np.array([task_labels.get(class_name, -1) for class_name in names])
    # Equal lists may repeat a name, as ImageNet's does.
    labels = split.labels if list(names) == task.classes else label_map[split.labels]
    is_known = labels >= 0
    if not is_known.all():
        unknown = format_truncated_list(repr(names[label]) for label in np.unique(split.labels[~is_known]))
        if not is_known.any():
            raise UserError(
                f"suite.shifted: {name} has the classes {unknown}, and the task has "
                f"{format_truncated_list(map(repr, task.classes))}. Give them the same names."
            )
        notes.append(
            f"{(~is_known).sum()} of {len(split)} images of {title} are not scored, as the task lacks their "
            f"class: {unknown}"
        )
    known = StoredSplit(split.name, split.images, split.rows[is_known], labels[is_known])
    candidates = ShiftedSet(title, task.shape, known.sample_subset(max_count, SeedName.SHIFT))

    cache = task.source.storage.cache
    is_test_image = np.isin(get_content_hashes(candidates, cache), get_content_hashes(task.test, cache))
    is_seen = task.find_task_images(candidates) & ~is_test_image
    summary = (
        f"{is_seen.sum()} of {len(candidates)} images of {title} are identical to images of "
        f"{task.source.name} outside its test split"
    )
    if is_seen.all():
        raise UserError(f"{summary}. Remove it from suite.shifted.")
    if is_seen.any():
        notes.append(f"{summary}, and are not scored")
    return ShiftedSet(title, task.shape, candidates.original.select_subset(np.flatnonzero(~is_seen))), notes
