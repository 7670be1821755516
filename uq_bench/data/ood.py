"""OOD splits for a task: generated noise, another dataset, or a directory of images."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from uq_bench.core.errors import UserError
from uq_bench.data.module import ImageDataModule
from uq_bench.data.sources.class_directories import iterate_image_paths
from uq_bench.data.sources.file_lists import RelativeNames
from uq_bench.data.sources.masks import find_masks
from uq_bench.data.sources.preprocessing import ImagePreprocessor
from uq_bench.data.sources.source import LabelledImages
from uq_bench.data.splits import NoiseSplit, OodSplit, StoredSplit
from uq_bench.records.splits import format_ood_name

log = logging.getLogger(__name__)


def create_noise_split(task: ImageDataModule, count: int, far: bool) -> NoiseSplit:
    """Create uniform noise in [0, 1], or with `far` in [0, 2000] ([0, 100] for a binary task)."""
    if not far:
        return NoiseSplit(format_ood_name("noise"), task.shape, count)
    scale = 100.0 if len(task.classes) == 2 else 2000.0
    return NoiseSplit(format_ood_name("far_noise"), task.shape, count, scale)


def create_ood_split(name: str, split: StoredSplit, task: ImageDataModule) -> OodSplit:
    """Wrap `split` as the OOD split `ood/<name>`, in the input shape of `task`."""
    if 2 in (split.shape[0], task.shape[0]) and split.shape != task.shape:
        raise UserError(
            f"{name} cannot be an OOD set for {task.source.name}: one has images, the other 2-D points."
        )
    return OodSplit(format_ood_name(name), task.shape, split)


def exclude_task_images(split: OodSplit, task: ImageDataModule) -> OodSplit:
    """Return `split` without the task's images. Raise `UserError` if they are more than half of it."""
    directory = split.original.images.directory
    is_in_dataset = directory is not None and directory.is_relative_to(task.source.location)
    is_task_image = task.find_task_images(split, always_read_train=is_in_dataset)
    if is_task_image.mean() > 0.5:
        raise UserError(
            f"{is_task_image.sum()} of the {len(split)} images of {split.name} are {task.source.name}'s "
            "own images, so it is not out of distribution. Remove it from suite.ood."
        )
    kept_indices = np.flatnonzero(~is_task_image)
    return (
        replace(split, original=split.original.select_subset(kept_indices)) if is_task_image.any() else split
    )


def get_task_preprocessor(task: ImageDataModule) -> ImagePreprocessor | None:
    """Return the preprocessing that matches the task's test images, or None for 2-D point data."""
    if task.shape[0] == 2:
        return None
    source_framing = task.source.framing
    # A source with a fixed image size ignores its preprocessor, so the shapes can differ.
    return (
        replace(source_framing, random_in_training=False)
        if source_framing and source_framing.shape == task.shape
        else ImagePreprocessor(task.shape)
    )


def read_image_directory(directory: Path, task: ImageDataModule) -> StoredSplit:
    """Read every image under `directory` recursively, except segmentation masks."""
    paths = list(iterate_image_paths(directory))
    if masks := find_masks(paths):
        log.info("Ignoring %d segmentation masks in %s", len(masks), directory)
        paths = [path for path in paths if path not in masks]
    if not paths:
        raise UserError(f"{directory} contains no images.")
    if not (framing := get_task_preprocessor(task)):
        raise UserError(f"The images in {directory} cannot be an OOD set for a dataset of 2-D points.")
    pixels = task.source.storage.read_files(directory.name, paths, framing)
    images = LabelledImages(
        pixels,
        np.zeros(len(paths), np.int64),
        [directory.name],
        directory,
        files=RelativeNames(directory, paths),
    )
    return StoredSplit.from_images(directory.name, images)
