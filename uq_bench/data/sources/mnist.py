"""MNIST and Fashion-MNIST, from IDX files in torchvision's layout, gzipped or not."""

import gzip
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from torchvision import datasets

from uq_bench.core.errors import UserError
from uq_bench.data.sources.download import RemoteFile
from uq_bench.data.sources.published import PublishedSource
from uq_bench.data.sources.source import DecodedPart, LabelledImages, Part


class Mnist(PublishedSource):
    official = datasets.MNIST
    shape = (1, 28, 28)
    classes: Sequence[str] = tuple("0123456789")

    def read_official(self, part: Part) -> LabelledImages:
        prefix = self.get_file_prefix(part)
        files = [self._locate_file(f"{prefix}-{name}-ubyte") for name in ("images-idx3", "labels-idx1")]

        def decode() -> DecodedPart:
            pixels, labels = self.convert_arrays(read_idx(files[0], ndim=3), read_idx(files[1], ndim=1))
            if pixels.shape != (len(labels), *self.shape[1:]) or (labels >= len(self.classes)).any():
                raise UserError(
                    f"{files[0]} and {files[1].name} are not {self.name}'s images and their labels. "
                    "Delete them and download them again."
                )
            return pixels[..., None], labels, self.classes

        return self.read_cached(part, files, decode)

    def get_file_prefix(self, part: Part) -> str:
        return "train" if part == "train" else "t10k"

    def convert_arrays(self, pixels: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return pixels, labels

    def fetch_file(self, gzip_path: Path) -> Path:
        url, md5 = self.official.mirrors[0] + gzip_path.name, dict(self.official.resources)[gzip_path.name]
        return RemoteFile(url, md5, gzip_path).fetch(self.storage.download)

    def _locate_file(self, name: str) -> Path:
        raw_path = self.storage.root / self.official.__name__ / "raw" / name
        gzip_path = raw_path.with_suffix(".gz")
        existing = next(filter(Path.exists, (raw_path, gzip_path)), None)
        return existing or self.fetch_file(gzip_path)


class FashionMnist(Mnist):
    official = datasets.FashionMNIST
    classes = tuple(official.classes)


def read_idx(path: Path, ndim: int) -> np.ndarray:
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        shape = np.frombuffer(content, ">u4", count=ndim, offset=4).tolist()
        return np.frombuffer(content, np.uint8, offset=4 + 4 * ndim).reshape(shape)
    except (OSError, EOFError, ValueError, zlib.error):
        raise UserError(
            f"{path} is truncated or not in IDX format. Delete it and download it again."
        ) from None
