"""A user's `LightningDataModule`. Each of its loaders is read once, into memory."""

import logging
import random
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.utilities.seed import isolate_rng
from torch.utils import data

from uq_bench.core.errors import UserError
from uq_bench.data.sources.annotated import PART_ORDER, AnnotatedPart, Role
from uq_bench.data.sources.arrays import ArrayImages, create_array_part
from uq_bench.data.sources.pixel_values import quantize_if_lossless
from uq_bench.data.sources.preprocessing import ImagePreprocessor
from uq_bench.data.sources.source import Part, Storage

log = logging.getLogger(__name__)

BATCH_KEYS = (("image", "images", "img", "pixel_values", "x"), ("label", "labels", "target", "y"))
FULL_SAMPLERS = (data.SequentialSampler, data.RandomSampler, data.WeightedRandomSampler)
"""The samplers that draw from the entire dataset."""
RANDOMNESS_SAMPLE_SIZE = 16


class DataModuleSource(ArrayImages):
    """The batches of the data module that `module()` creates. Its attribute `classes` names the labels."""

    def __init__(
        self,
        name: str,
        storage: Storage,
        framing: ImagePreprocessor | None = None,
        *,
        module: Any,
        role: Role = "task",
        **options: Any,
    ) -> None:
        self.notes: list[str] = []
        parts: dict[Part | None, AnnotatedPart] = {}
        # An unseeded `random_split` must give the same splits in every process, and for every `seed`.
        with isolate_rng(include_cuda=False):
            _seed_generators()
            instance = module()
            self.root = Path(type(instance).__name__)
            if not hasattr(instance, "prepare_data"):
                raise UserError(f"dataset.module must be a LightningDataModule, not a {self.root}.")
            instance.prepare_data()
            for stage, stage_parts in (("fit", PART_ORDER[:2]), ("test", PART_ORDER[2:])):
                _seed_generators()
                instance.setup(stage)
                for part in stage_parts:
                    if (loader := self._get_loader(instance, part)) is not None:
                        parts[part] = self._read_loader(loader, f"{self.root}.{part}_dataloader()")
                instance.teardown(stage)
        self.index_parts(parts, role, list(map(str, getattr(instance, "classes", ()))))
        super().__init__(name, storage, framing, **options)

    def _get_loader(self, instance: Any, part: Part) -> Iterable[Any] | None:
        try:
            loader = getattr(instance, f"{part}_dataloader")()
        except MisconfigurationException:  # Lightning's default implementation
            return None
        loaders = list(loader.values()) if isinstance(loader, Mapping) else loader
        if isinstance(loaders, list | tuple) and any(isinstance(item, data.DataLoader) for item in loaders):
            if len(loaders) > 1:
                raise UserError(
                    f"{self.root}.{part}_dataloader() must return one loader, not {len(loaders)}."
                )
            return loaders[0]
        return loader

    def _read_loader(self, loader: Iterable[Any], name: str) -> AnnotatedPart:
        if (indices := _list_indices(loader)) is not None:
            assert isinstance(loader, data.DataLoader)
            options = {key: getattr(loader, key) for key in ("dataset", "batch_size", "collate_fn")}
            sample = data.DataLoader(sampler=indices[:RANDOMNESS_SAMPLE_SIZE], **options)
            if not np.array_equal(_read_batches(sample, name)[0], _read_batches(sample, name)[0]):
                self.notes.append(
                    f"{name} has random transforms, of which one draw is used in every epoch. Remove them, "
                    "and set dataset.padding and dataset.flip"
                )
                log.warning("%s", self.notes[-1])
            loader = data.DataLoader(sampler=indices, **options)
        return create_array_part(name, *_read_batches(loader, name))


def _seed_generators() -> None:
    random.seed(0)
    np.random.seed(0)
    torch.default_generator.manual_seed(0)


def _list_indices(loader: Iterable[Any]) -> list[int] | None:
    """Return each index that `loader` can draw, once and in order, or None for an unknown sampler."""
    if type(loader) is not data.DataLoader or loader.batch_size is None:
        return None
    if type(loader.sampler) is data.SubsetRandomSampler:
        return sorted(set(map(int, loader.sampler.indices)))
    return list(range(len(loader.dataset))) if type(loader.sampler) in FULL_SAMPLERS else None  # type: ignore[arg-type]


def _read_batches(loader: Iterable[Any], name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return all images and labels. Floats that are exact 8-bit levels are held as uint8."""
    images, labels, has_float_batch = [], [], False
    for batch in loader:
        batch_images, batch_labels = _unpack_batch(batch, name)
        has_float_batch |= batch_images.dtype.kind == "f"
        images.append(quantize_if_lossless(batch_images) if has_float_batch else batch_images)
        labels.append(batch_labels)
    if len(shapes := {batch.shape[1:] for batch in images}) != 1:
        raise UserError(f"{name} must yield images of one shape, but has the shapes {sorted(shapes)}.")
    if has_float_batch and any(batch.dtype != np.uint8 for batch in images):
        images = [batch / np.float32(255) if batch.dtype == np.uint8 else batch for batch in images]
    return np.concatenate(images), np.concatenate(labels)


def _unpack_batch(batch: Any, name: str) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(batch, Mapping):
        batch = [next((batch[key] for key in keys if key in batch), None) for keys in BATCH_KEYS]
    is_pair = isinstance(batch, list | tuple) and len(batch) > 1 and batch[1] is not None
    if not is_pair or not isinstance(batch[0], torch.Tensor | np.ndarray):
        raise UserError(
            f"A batch of {name} must be (images, labels), or a dictionary with 'image' and 'label', with the "
            "images as one tensor."
        )
    images = torch.as_tensor(batch[0])
    labels = batch[1].numpy(force=True) if isinstance(batch[1], torch.Tensor) else np.asarray(batch[1])
    return (images.float() if images.is_floating_point() else images).numpy(force=True).copy(), labels.copy()
