"""The data stage: a run's task, its training outliers and its evaluation splits."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from uq_bench.config.components import import_target
from uq_bench.config.schema import Config, Dataset
from uq_bench.core.cache import Cache
from uq_bench.core.errors import UserError
from uq_bench.core.seeds import SeedName
from uq_bench.data.augment import Augmentation
from uq_bench.data.corrupted import CorruptedSplit
from uq_bench.data.corruptions.registry import CORRUPTION_NAMES
from uq_bench.data.module import ImageDataModule
from uq_bench.data.ood import get_task_preprocessor
from uq_bench.data.released.release import Release
from uq_bench.data.shifted_sets import create_shifted_set
from uq_bench.data.shifts import RotatedSplit, ScaledSplit
from uq_bench.data.sources.folder import Folder
from uq_bench.data.sources.manifest import Manifest
from uq_bench.data.sources.source import Storage
from uq_bench.data.sources.user_images import UserImages
from uq_bench.data.splits import Split, StoredSplit
from uq_bench.data.statistics import compute_channel_statistics
from uq_bench.methods.batch import Batches
from uq_bench.networks.network import Network
from uq_bench.pipeline.imported import adapt_preprocessor, get_backbone_preprocessor, read_saved_preprocessor
from uq_bench.pipeline.ood import OodSplitFactory
from uq_bench.pipeline.sources import (
    SetResolver,
    check_set_names,
    create_source,
    get_set_name,
    read_scored_images,
)

STATISTICS_SAMPLE_SIZE = 10_000


def get_data_settings(config: Config) -> list[object]:
    """Return the settings on which runs must agree to share one `RunData`."""
    sections = (config.dataset, config.suite, config.paths)
    framing = repr(get_backbone_preprocessor(config.backbone))
    return [
        *(section.model_dump() for section in sections),
        framing,
        [config.backbone.weights, config.backbone.weights_key, config.requires_training],
        config.is_pretrained_on_dataset,
        config.objective.outliers,
    ]


def _check_class_numbers(selected: list[int | str], class_names: list[str]) -> None:
    """Reject a number that is both a label and YAML's value for another class's zero-padded name."""
    numbers = {item for item in selected if isinstance(item, int) and str(item) not in class_names}
    for label, name in enumerate(class_names):
        if re.fullmatch(r"0[0-9]+", name):
            # YAML reads 010 as the octal number 8.
            values = {int(name), int(name, 8)} if re.fullmatch(r"[0-7]+", name) else {int(name)}
            if ambiguous := (numbers & values) - {label}:
                number = min(ambiguous)
                raise UserError(
                    f"dataset.classes: {number} is ambiguous. It may be the label {number} or the class "
                    f"'{name}', which YAML reads as a number. Put class names in quotes: ['{name}', ...]."
                )


def _check_label_case(source: Manifest) -> None:
    """Reject labels that differ only in letter case, which is more often a typing error than two classes."""
    spellings: dict[str, str] = {}
    for name in source.classes:
        if (other := spellings.setdefault(name.casefold(), name)) != name:
            raise UserError(
                f"{source.location} has the labels '{other}' and '{name}', which differ only in letter case. "
                "Use one spelling, or if they are two classes, list all classes in dataset.classes."
            )


class RunData:
    """The in-distribution task, the OOD splits and the shifted splits that `config` selects."""

    def __init__(self, config: Config, other_datasets: Mapping[str, Dataset], storage: Storage) -> None:
        self.dataset, self.suite, self.storage = config.dataset, config.suite, storage
        framing = read_saved_preprocessor(config) or get_backbone_preprocessor(config.backbone)
        source = create_source(self.dataset, storage, framing)
        if isinstance(source, Manifest) and self.dataset.classes is None:
            _check_label_case(source)
        if isinstance(source, UserImages):
            _check_class_numbers(self.dataset.classes or [], source.classes)
            adapt_preprocessor(source, config)
            source.log_conversions()
        self.task = ImageDataModule(
            source,
            validate_on_test=config.is_pretrained_on_dataset,
            **self.dataset.model_dump(
                include={"classes", "train_size", "val_size", "test_size", "test_from"}
            ),
        )
        self._resolver = SetResolver(self.task, self.dataset, other_datasets)
        self.ood = OodSplitFactory(self._resolver, config.suite, config.objective.outliers)
        self.notes: list[str] = []
        """Counts of the images that are excluded from the shifted sets, for the report."""

    @property
    def augmentation(self) -> Augmentation:
        padding = min(self.task.shape[1:]) // 16 if self.dataset.padding is None else self.dataset.padding
        return Augmentation(padding, self.dataset.flip)

    @cached_property
    def statistics(self) -> tuple[list[float], list[float]]:
        """The mean and standard deviation of each channel of the training images."""
        sample = self.task.train.sample_subset(STATISTICS_SAMPLE_SIZE, SeedName.STATISTICS)
        code = [compute_channel_statistics.__module__]
        arrays = self.storage.cache(
            "checks",
            "statistics",
            ["statistics", sample.fingerprint],
            code,
            lambda: compute_channel_statistics(sample),
        )
        return arrays["mean"].tolist(), arrays["std"].tolist()

    def get_validation_splits(self, conformal: bool) -> tuple[StoredSplit, StoredSplit | None]:
        """Return the tuning split and, if `conformal`, a disjoint calibration split."""
        return self.task.split_validation() if conformal else (self.task.val, None)

    def get_evaluation_splits(self, network: Network) -> list[Split]:
        """Return the test, OOD and shifted splits, in that order. Adversarial splits attack `network`."""
        return [self.task.test, *self.ood.create_splits(network), *self._shifts, *self._shifted_sets]

    def get_sample_columns(self, split: Split) -> dict[str, np.ndarray]:
        """Return the `file` and `group` columns of `split`. A shifted copy has those of its test images."""
        is_copy = any(split is shift for shift in self._shifts)
        return (self._shift_base if is_copy else split).sample_columns

    @property
    def corruption_family(self) -> tuple[str, list[str]]:
        """The prefix of the corrupted splits, and the kinds that their mean covers."""
        return (
            (self._release.name, list(self._release.corruptions))
            if self.suite.released
            else ("corrupted", list(CORRUPTION_NAMES))
        )

    @cached_property
    def _shifts(self) -> list[Split]:
        suite, test = self.suite, self._shift_base
        if self.task.shape[0] == 2 and (suite.corruptions or suite.rotations):
            raise UserError(
                f"{self.dataset.name} holds points, which can't be corrupted or rotated. Use suite=ood."
            )
        kinds = self.corruption_family[1] if suite.corruptions == ["all"] else suite.corruptions
        corrupted: list[Split]
        if suite.released:
            corrupted = [*self._release.load_splits(kinds, suite.severities)]
        else:
            corrupted = [
                CorruptedSplit(test, kind, severity) for kind in kinds for severity in suite.severities
            ]
        rotated = [RotatedSplit(test, degrees) for degrees in suite.rotations]
        return [*corrupted, *rotated, *(ScaledSplit(test, delta) for delta in suite.scales)]

    @cached_property
    def _shifted_sets(self) -> list[Split]:
        check_set_names("suite.shifted", self.suite.shifted)
        return [self._create_shifted_set(name) for name in self.suite.shifted]

    def _create_shifted_set(self, name: str) -> Split:
        if self._resolver.is_task(name):
            raise UserError(f"suite.shifted: {name} is the dataset itself. Name another set.")
        if not (source := self._resolver.find_source(name, "shifted")):
            if not (path := self._resolver.find_path(name)) or not path.is_dir():
                raise UserError(
                    f"suite.shifted: '{name}' is no dataset, and no directory, manifest or NPZ file in the "
                    f"working directory or in {self.storage.root}."
                )
            source = Folder(path.name, self.storage, get_task_preprocessor(self.task), root=str(path))
        images = read_scored_images(source, is_entire_set=True)
        split, notes = create_shifted_set(get_set_name(name), images, self.task, self.suite.shift_size)
        self.notes += [*images.images.notes, *notes]
        return split

    @cached_property
    def _shift_base(self) -> StoredSplit:
        return self.task.test.sample_subset(self.suite.shift_size, SeedName.SHIFT)

    @cached_property
    def _release(self) -> Release:
        if not self.dataset.released:
            raise UserError(f"{self.dataset.name} has no released corrupted set. Set suite.released=false.")
        return import_target(self.dataset.released)(self.task, self._shift_base)


class SplitSource:
    """The `BatchSource` of a sweep. With `has_calibration`, half of the validation images are set aside."""

    def __init__(self, data: RunData, cache: Cache, has_calibration: bool) -> None:
        self.data, self.cache = data, cache
        tuning, calibration = data.get_validation_splits(has_calibration)
        self.has_val, self._held_out = len(tuning) > 0, {"val": tuning, "calibration": calibration}
        self.used_splits: list[Split] = []

    def get_batches(self, role: str, networks: Sequence[Network], head_only: bool) -> Batches:
        split = self.data.task.train if role == "train" else self._held_out[role]
        assert split is not None
        self.used_splits.append(split)
        return Batches(split, networks, self.cache, self.data.augmentation if role == "train" else None)
