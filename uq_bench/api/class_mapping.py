"""Aligns the labels of datasets that define `class_to_idx`, such as `ImageFolder`, with a model's logits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.utils.data import ChainDataset, ConcatDataset, DataLoader, Subset

from uq_bench.core.errors import UserError, format_truncated_list

WRAPPED_DATASET_ATTRIBUTES = ("dataset", "subset", "_dataset")
MAX_SINGLE_DIGIT_CLASSES = 10
"""Up to this count, directories named by class index have the same text order and numeric order."""


@dataclass(frozen=True)
class ClassMapping:
    """A dataset's `class_to_idx`."""

    indices: dict[str, int]
    is_certain: bool = True
    """False if a wrapper of an unknown type may change the labels."""

    @property
    def class_count(self) -> int:
        return max(self.indices.values()) + 1


@dataclass(frozen=True)
class LabelMap:
    """Converts the labels of the loader `name` to indices in `label_names`."""

    name: str
    indices: Mapping[str, int]
    label_names: Sequence[str]
    targets: Mapping[int, int]

    def apply(self, labels: Tensor) -> Tensor:
        values = labels.tolist()
        if unknown_labels := set(values) - self.targets.keys():
            names = [name for name, index in self.indices.items() if index in unknown_labels]
            raise UserError(
                f"{self.name} has images of the class {format_truncated_list(names or unknown_labels)}, "
                f"which is not among the model's classes ({format_truncated_list(self.label_names)}). Rename "
                "or remove that class, or give the dataset a target_transform that returns the model's "
                "class indices."
            )
        return torch.tensor([self.targets[value] for value in values], device=labels.device)


class LabelledLoader(Protocol):
    name: str
    class_mapping: ClassMapping | None
    label_map: LabelMap | None


def find_class_mapping(name: str, source: Any) -> ClassMapping | None:
    """Return the `class_to_idx` of the dataset under `source`, unless a `target_transform` overrides it."""
    if getattr(source, "target_transform", None) is not None:
        return None
    if isinstance(indices := getattr(source, "class_to_idx", None), Mapping) and indices:
        return ClassMapping({str(class_name): int(index) for class_name, index in indices.items()})
    if isinstance(source, ConcatDataset | ChainDataset):
        mappings = [mapping for part in source.datasets if (mapping := find_class_mapping(name, part))]
        indices = {class_name: index for mapping in mappings for class_name, index in mapping.indices.items()}
        conflicts = any(not mapping.indices.items() <= indices.items() for mapping in mappings)
        if conflicts or len(indices) > max((len(mapping.indices) for mapping in mappings), default=0):
            raise UserError(
                f"{name} concatenates datasets whose class_to_idx differ. Give each a target_transform "
                "that returns the model's class indices."
            )
        return ClassMapping(indices, all(mapping.is_certain for mapping in mappings)) if mappings else None
    for attribute in WRAPPED_DATASET_ATTRIBUTES:
        wrapped = getattr(source, attribute, None)
        if wrapped is not None and wrapped is not source and (mapping := find_class_mapping(name, wrapped)):
            torch_modules = (Subset.__module__, DataLoader.__module__)
            is_torch_wrapper = isinstance(source, DataLoader) or type(source).__module__ in torch_modules
            return ClassMapping(mapping.indices, mapping.is_certain and is_torch_wrapper)
    return None


def align_labels(
    loaders: Sequence[LabelledLoader], classes: Sequence[str], label_names: list[str] | None = None
) -> list[str] | None:
    """Set each loader's `label_map`, and return the datasets' class names in the order of the logits.

    `classes` are the predictor's names, which may be display names or the default "0", "1", ...
    `label_names` is the result of an earlier call for the same predictor.
    """
    mappings = {loader.name: loader.class_mapping for loader in loaders if loader.class_mapping}
    if not mappings or not (label_names := label_names or _infer_label_names(mappings, list(classes))):
        return label_names
    model_indices = {name: index for index, name in enumerate(label_names)}
    for loader in loaders:
        mapping = loader.class_mapping
        if mapping is None or mapping.indices.items() <= model_indices.items():
            continue
        if not mapping.is_certain:
            raise UserError(
                f"{loader.name} wraps a dataset whose class_to_idx differs from the model's classes "
                f"({format_truncated_list(label_names)}). Give the wrapper a class_to_idx that describes its "
                "labels."
            )
        targets = {
            index: model_indices[name] for name, index in mapping.indices.items() if name in model_indices
        }
        loader.label_map = LabelMap(loader.name, mapping.indices, label_names, targets)
    return label_names


def _infer_label_names(mappings: Mapping[str, ClassMapping], classes: list[str]) -> list[str] | None:
    """Return None if all loaders agree but their names do not correspond one-to-one to the logits."""
    has_names = classes != [str(index) for index in range(len(classes))]
    for name, mapping in mappings.items():
        # A model may have more logits than its training set has classes.
        indices, count = mapping.indices, mapping.class_count
        is_complete = count == len(classes) or (name == "train" and count < len(classes))
        if not is_complete or len(set(indices.values())) < len(indices):
            continue
        if has_names and any(key in classes and classes[index] != key for key, index in indices.items()):
            return classes
        names_by_index = {index: key for key, index in indices.items()}
        return [
            names_by_index.get(index, default if default not in indices else f"logit {index}")
            for index, default in enumerate(classes)
        ]

    name, mapping = next(iter(mappings.items()))
    if has_names and any(key in classes for key in mapping.indices):
        return classes
    if len(classes) <= MAX_SINGLE_DIGIT_CLASSES and mapping.indices.keys() <= set(classes):
        return classes
    is_consistent = all(other.indices == mapping.indices for other in mappings.values())
    if is_consistent and mapping.class_count >= len(classes):
        return None
    raise UserError(
        f"The class_to_idx of {name} has {len(mapping.indices)} classes "
        f"({format_truncated_list(mapping.indices)}), but the model has {len(classes)}, so the logit of each "
        "class is ambiguous. Pass the dataset's class names in the order of the logits as classes=."
    )
