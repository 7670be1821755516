"""CIFAR-10-C, CIFAR-100-C and MNIST-C: `.npy` files in the order of the official test set, memory-mapped."""

from abc import abstractmethod
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional as F

from uq_bench.core.cache import Arrays
from uq_bench.core.digests import compute_digest
from uq_bench.core.errors import UserError
from uq_bench.data.released.release import Release
from uq_bench.data.sources.download import RemoteFile
from uq_bench.data.sources.source import LabelledImages
from uq_bench.data.splits import StoredSplit
from uq_bench.records.splits import format_split_name

ZENODO = "https://zenodo.org/records"
MIN_MATCH_CORRELATION = 0.99


class ArrayRelease(Release):
    record: int
    archive: str
    md5: str
    reference_corruption: str
    """A corruption whose severity 1 equals the clean images, up to contrast."""

    @abstractmethod
    def read_images(self, corruption: str, severity: int | None) -> LabelledImages: ...

    @cached_property
    def directory(self) -> Path:
        url = f"{ZENODO}/{self.record}/files/{self.archive}"
        remote = RemoteFile(url, self.md5, self.storage.root / self.archive)
        return remote.unpack(Path(self.archive).stem, self.storage.download)

    def load_split(self, corruption: str, severity: int | None) -> StoredSplit:
        test, images = self.test, self.read_images(corruption, severity)
        if images.pixels.shape != (len(images.labels), *test.images.pixels.shape[1:]):
            raise UserError(
                f"{corruption} in {self.directory} does not have the shape of {self.name}. Download it again."
            )
        if getattr(self.task.source, "is_copy", False):
            rows = self._matching_rows[test.rows]
        elif np.array_equal(images.labels, test.images.labels):
            rows = test.rows
        else:
            raise UserError(
                f"The labels in {self.directory} are not those of {self.task.source.name}'s test set."
            )
        return StoredSplit(format_split_name(self.name, corruption), images, rows, test.labels, severity)

    @cached_property
    def _matching_rows(self) -> np.ndarray:
        """The release row of each test image, matched by correlation: a directory copy has another order."""
        test_images, references = self.test.images, self.read_images(self.reference_corruption, 1)

        def match_rows() -> Arrays:
            candidates = _normalize_images(references)
            maxima = [(chunk @ candidates.T).max(1) for chunk in _normalize_images(test_images).split(1000)]
            if torch.cat([maximum.values for maximum in maxima]).min() < MIN_MATCH_CORRELATION:
                raise UserError(
                    f"{self.task.source.location / 'test'} contains images with no match in {self.name}. "
                    "Use the official files, or suite.released=false."
                )
            return {"rows": torch.cat([maximum.indices for maximum in maxima]).numpy()}

        identity = compute_digest("matches", test_images.fingerprint, references.fingerprint)
        return self.storage.cache("checks", f"{self.name} order", identity, [__name__], match_rows)["rows"]

    def load_array(self, *names: str) -> np.ndarray:
        path = self.directory.joinpath(*names)
        try:
            return np.load(path, mmap_mode="c")
        except (OSError, ValueError, EOFError):
            raise UserError(f"{path} is missing or corrupt. Delete {self.directory} and run again.") from None


def _normalize_images(images: LabelledImages) -> torch.Tensor:
    """Return each image as a unit vector with zero mean per channel: images × values."""
    pixels = torch.tensor(images.pixels, dtype=torch.float32)
    return F.normalize((pixels - pixels.mean((1, 2), keepdim=True)).flatten(1))


class Cifar10C(ArrayRelease):
    name, record, archive, md5 = "cifar10-c", 2535967, "CIFAR-10-C.tar", "56bf5dcef84df0e2308c6dcbcbbd8499"
    reference_corruption = "contrast"

    def read_images(self, corruption: str, severity: int | None) -> LabelledImages:
        assert severity is not None
        pixels, labels = (
            np.array_split(self.load_array(f"{name}.npy"), 5)[severity - 1] for name in (corruption, "labels")
        )
        return LabelledImages(pixels, labels.astype(np.int64), self.task.source_classes)


class Cifar100C(Cifar10C):
    name, record, archive, md5 = "cifar100-c", 3555552, "CIFAR-100-C.tar", "11f0ed0f1191edbf9fa23466ae6021d3"


class MnistC(ArrayRelease):
    name, record, archive, md5 = "mnist-c", 3239543, "mnist_c.zip", "4b34b33045869ee6d424616cd3a65da3"
    corruptions = (
        *("shot_noise", "impulse_noise", "glass_blur", "motion_blur", "shear", "scale", "rotate"),
        *("brightness", "translate", "stripe", "fog", "spatter", "dotted_line", "zigzag", "canny_edges"),
    )
    extra_corruptions = ("identity",)
    reference_corruption = "identity"
    has_severities = False

    def read_images(self, corruption: str, severity: int | None) -> LabelledImages:
        pixels, labels = (self.load_array(corruption, f"test_{name}.npy") for name in ("images", "labels"))
        pixels = pixels.reshape(*pixels.shape[:3], 1).astype(np.uint8, copy=False)
        return LabelledImages(pixels, labels.ravel().astype(np.int64), self.task.source_classes)
