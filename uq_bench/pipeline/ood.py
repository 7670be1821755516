"""Resolves the names in `suite.ood` and `objective.outliers` to out-of-distribution splits."""

import logging
from dataclasses import replace
from functools import cached_property

import numpy as np

from uq_bench.config.schema import Suite
from uq_bench.core.errors import UserError, format_suggestion
from uq_bench.core.groups import list_group_options
from uq_bench.core.seeds import SeedName
from uq_bench.data import ood
from uq_bench.data.module import read_part, split_holdout
from uq_bench.data.outliers import SEEN_SUFFIX, exclude_training_outliers, load_training_outliers
from uq_bench.data.sources.annotated import AnnotatedImages
from uq_bench.data.sources.photos import sample_photo_patches
from uq_bench.data.sources.source import Part
from uq_bench.data.splits import NoiseSplit, Split, StoredSplit
from uq_bench.evaluation.adversarial import AdversarialSplit
from uq_bench.networks.network import Network
from uq_bench.pipeline.sources import SetResolver, check_set_names, get_set_name, read_scored_images

log = logging.getLogger(__name__)

NOISE_NAMES = ("noise", "far_noise")
ATTACK_NAMES = ("adversarial", "far_adversarial")
PHOTO_PATCH_COUNT = 2000


class OodSplitFactory:
    """Builds the OOD splits of `suite` and the training outliers `outlier_name`, in the task's shape."""

    def __init__(self, resolver: SetResolver, suite: Suite, outlier_name: str | None) -> None:
        self.task, self.suite, self.storage = resolver.task, suite, resolver.task.source.storage
        self._resolver, self._outlier_name = resolver, outlier_name
        self.notes: list[str] = []
        """Counts of the images that `create_splits` has excluded, for the report."""

    @cached_property
    def outliers(self) -> StoredSplit | None:
        name = self._outlier_name
        if name is None:
            return None
        if name == "noise":
            return load_training_outliers(
                NoiseSplit(SeedName.TRAINING_NOISE, self.task.shape, len(self.task.train)), self.task
            )
        pool = self._read_images(name, "train")
        if pool is None:
            raise UserError(f"objective.outliers={name} is the dataset itself. Name another set.")
        return load_training_outliers(ood.create_ood_split(get_set_name(name), pool, self.task), self.task)

    def create_splits(self, network: Network) -> list[Split]:
        attacks = [name for name in self.suite.ood if name in ATTACK_NAMES]
        return [
            *self._fixed_splits,
            *(AdversarialSplit(self._create_noise(name), network, self.storage.cache) for name in attacks),
        ]

    @cached_property
    def _fixed_splits(self) -> list[Split]:
        """The splits that do not depend on the network."""
        names = [name for name in self.suite.ood if name not in ATTACK_NAMES]
        check_set_names("suite.ood", names)
        return [split for name in names if (split := self._create_split(name)) is not None]

    def _create_split(self, name: str) -> Split | None:
        if name in NOISE_NAMES:
            split = self._create_noise(name)
            return replace(split, name=split.name + SEEN_SUFFIX) if name == self._outlier_name else split
        try:
            images = self._read_images(name, "test")
        except UserError as error:
            raise UserError(
                f"{error} Or leave {name} out of suite.ood=[{','.join(self.suite.ood)}]."
            ) from None
        if images is None:
            log.info("%s is the dataset itself, so it is not scored as an OOD set", name)
            return None
        candidates = ood.create_ood_split(
            get_set_name(name), images.sample_subset(self.suite.ood_size, SeedName.OOD), self.task
        )
        ood_split = ood.exclude_task_images(candidates, self.task)
        if excluded_count := len(candidates) - len(ood_split):
            self.notes.append(
                f"{excluded_count} of {len(candidates)} images of {ood_split.name} are identical to "
                f"images of {self.task.source.name}, and are not scored"
            )
        if self.outliers is None:
            return ood_split
        return exclude_training_outliers(
            ood_split, self.outliers, name == self._outlier_name, self.storage.cache
        )

    def _create_noise(self, name: str) -> NoiseSplit:
        return ood.create_noise_split(self.task, self.suite.noise_size, far=name.startswith("far_"))

    def _read_images(self, name: str, part: Part) -> StoredSplit | None:
        """Read a dataset or directory. For the task's dataset, return the unselected classes, if any."""
        if self._resolver.is_task(name):
            all_images = read_part(self.task.source, part)
            return (
                all_images.select_subset(np.flatnonzero(~np.isin(all_images.labels, self.task.source_labels)))
                or None
            )
        if name != "photos" and (source := self._resolver.find_source(name, "ood")):
            if part == "train":
                return read_part(source, part)
            return read_scored_images(source, is_entire_set=isinstance(source, AnnotatedImages))
        images = (
            StoredSplit.from_images(name, sample_photo_patches(PHOTO_PATCH_COUNT))
            if name == "photos"
            else self._read_directory(name)
        )
        # Not grouped by content: `exclude_training_outliers` removes every copy of an outlier before scoring.
        return split_holdout(images, part) if part == "train" else images

    def _read_directory(self, name: str) -> StoredSplit:
        if (path := self._resolver.find_path(name)) and path.is_dir():
            return ood.read_image_directory(path, self.task)
        known = [*NOISE_NAMES, *ATTACK_NAMES, "photos", *list_group_options("dataset")]
        raise UserError(
            f"'{name}' is neither a dataset nor a directory in the working directory or in "
            f"{self.storage.root}. {format_suggestion(name, known)}"
        )
