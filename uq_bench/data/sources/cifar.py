"""CIFAR-10 and CIFAR-100, from the official Python archives."""

import numpy as np
from torchvision import datasets

from uq_bench.core.errors import UserError
from uq_bench.data.sources.download import RemoteFile
from uq_bench.data.sources.published import PublishedSource
from uq_bench.data.sources.source import DecodedPart, LabelledImages, Part


class Cifar10(PublishedSource):
    official = datasets.CIFAR10
    shape = (3, 32, 32)

    def read_official(self, part: Part) -> LabelledImages:
        root, official = self.storage.root, self.official
        archive = RemoteFile(official.url, official.tgz_md5, root / official.filename)
        directory = archive.unpack(official.base_folder, self.storage.download)
        files = sorted(directory.iterdir())

        def decode() -> DecodedPart:
            try:
                # These files are pickles. torchvision verifies their MD5 checksums before loading.
                dataset = official(root, train=part == "train")
            except RuntimeError:
                raise UserError(
                    f"{directory} fails the official MD5 checksums. Delete it and run again."
                ) from None
            return dataset.data, np.array(dataset.targets), dataset.classes

        return self.read_cached(part, files, decode)


class Cifar100(Cifar10):
    official = datasets.CIFAR100
