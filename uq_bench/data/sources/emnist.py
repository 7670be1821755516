"""EMNIST letters. The files store each image transposed, with labels starting at 1."""

from pathlib import Path
from string import ascii_lowercase

import numpy as np
from torchvision import datasets

from uq_bench.data.sources.download import RemoteFile
from uq_bench.data.sources.mnist import Mnist
from uq_bench.data.sources.source import Part


class EmnistLetters(Mnist):
    official = datasets.EMNIST
    classes = tuple(ascii_lowercase)

    def get_file_prefix(self, part: Part) -> str:
        return f"emnist-letters-{part}"

    def convert_arrays(self, pixels: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return pixels.transpose(0, 2, 1), labels - 1

    def fetch_file(self, gzip_path: Path) -> Path:
        archive = RemoteFile(self.official.url, self.official.md5, gzip_path.with_name("gzip.zip"))
        return archive.unpack("gzip", self.storage.download) / gzip_path.name
