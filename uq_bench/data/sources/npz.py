"""User images in an NPZ file, with the array names of MedMNIST or Keras."""

from collections.abc import Mapping
from typing import Any
from zipfile import BadZipFile, is_zipfile
from zlib import error as ZlibError

import numpy as np

from uq_bench.core.digests import compute_listing_digest
from uq_bench.core.errors import UserError, format_truncated_list
from uq_bench.data.sources.annotated import AnnotatedPart, Role, format_value, parse_part
from uq_bench.data.sources.arrays import ArrayImages, create_array_part
from uq_bench.data.sources.preprocessing import ImagePreprocessor
from uq_bench.data.sources.source import Part, Storage
from uq_bench.data.sources.user_images import resolve_file

ARRAY_KINDS = {"images": "images", "x": "images", "labels": "labels", "y": "labels", "groups": "groups"}


class Npz(ArrayImages):
    """The arrays `<part>_images`, `<part>_labels` and optionally `<part>_groups` and `classes` of `root`."""

    def __init__(
        self,
        name: str,
        storage: Storage,
        framing: ImagePreprocessor | None = None,
        *,
        root: str | None,
        role: Role = "task",
        **options: Any,
    ) -> None:
        self.root, self.storage = resolve_file(root, "npz", "an NPZ file"), storage
        if not is_zipfile(self.root):
            raise UserError(f"{self.root} is not an NPZ file, or is truncated. Save it with numpy.savez.")
        with np.load(self.root, allow_pickle=False) as file:
            parts = {part: self._read_part(file, keys) for part, keys in self._find_keys(file).items()}
            names = self._read_array(file, "classes").ravel() if "classes" in file else ()
        self.index_parts(parts, role, [format_value(name) or str(name) for name in names])
        super().__init__(name, storage, framing, **options)

    def _find_keys(self, file: Mapping[str, np.ndarray]) -> dict[Part | None, dict[str, str]]:
        """Map each part to the names of its arrays, by kind."""
        keys: dict[Part | None, dict[str, str]] = {}
        for key in file:
            words = key.lower().split("_")
            kinds = [ARRAY_KINDS[word] for word in words if word in ARRAY_KINDS]
            parts = [part for word in words if (part := parse_part(word))]
            if len(kinds) == 1 and len(words) == 1 + len(parts) <= 2:
                part_keys = keys.setdefault(parts[0] if parts else None, {})
                if (other := part_keys.setdefault(kinds[0], key)) != key:
                    raise UserError(f"{self.root} has both {other} and {key}. Keep one of them.")
        if (
            not keys
            or (None in keys and len(keys) > 1)
            or any("images" not in part for part in keys.values())
        ):
            raise UserError(
                f"{self.root} needs either train_images and train_labels, optionally with the same for val "
                f"and test, or images and labels. It has: {format_truncated_list(file, 8)}."
            )
        return keys

    def _read_part(self, file: Mapping[str, np.ndarray], keys: Mapping[str, str]) -> AnnotatedPart:
        # The store memory-maps the images, so that only the first run holds a split in memory.
        key, name = keys["images"], f"{keys['images']} in {self.root}"
        identity = ["npz", key, compute_listing_digest([self.root])]
        images = self.storage.cache(
            "images", name, identity, [__name__], lambda: {"pixels": self._read_array(file, key)}
        )["pixels"]
        labels, groups = (
            self._read_array(file, keys[kind]) if kind in keys else None for kind in ("labels", "groups")
        )
        return create_array_part(name, images, labels, groups)

    def _read_array(self, file: Mapping[str, np.ndarray], key: str) -> np.ndarray:
        try:
            return np.asarray(file[key])
        except (ValueError, BadZipFile, ZlibError, EOFError) as error:
            raise UserError(
                f"Cannot read {key} in {self.root} ({error}). Save numbers and np.str_ arrays, with np.savez."
            ) from None
