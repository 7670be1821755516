"""ImageNet-C, streamed from `imagenet-c/<corruption>/<severity>/<wnid>/`. The images are pre-cropped."""

from functools import cached_property
from pathlib import Path

import numpy as np

from uq_bench.core.digests import compute_digest, compute_listing_digest
from uq_bench.core.errors import UserError
from uq_bench.data.released.release import Release
from uq_bench.data.sources.file_lists import JoinedPaths
from uq_bench.data.sources.preprocessing import ImagePreprocessor
from uq_bench.data.sources.source import LabelledImages
from uq_bench.data.sources.streaming import ImageFiles
from uq_bench.data.splits import StoredSplit
from uq_bench.records.splits import format_split_name


class ImageNetC(Release):
    name = "imagenet-c"

    def load_split(self, corruption: str, severity: int | None) -> StoredSplit:
        test, directory = self.test, self.storage.root / self.name / corruption / str(severity)
        paths, framing = JoinedPaths(directory, self._relative_paths), ImagePreprocessor(test.shape)
        if not paths[0].exists():
            raise UserError(
                f"There is no {paths[0]}. ImageNet-C (66 GB) must be downloaded manually: get its archives "
                f"from https://zenodo.org/records/2235448, unpack them in {self.storage.root / self.name}, "
                "and keep the official file names in ImageNet's val directory."
            )
        files = ImageFiles(
            paths, framing, self.storage.workers, compute_digest(compute_listing_digest(paths), framing.key)
        )
        images = LabelledImages(files, test.labels, self.task.classes)
        name = format_split_name(self.name, corruption)
        return StoredSplit(name, images, np.arange(len(test)), test.labels, severity)

    @cached_property
    def _relative_paths(self) -> list[str]:
        """The path of each test image in a severity directory. It has the clean image's file name."""
        clean = self.test.images
        assert clean.files is not None
        return [
            f"{clean.classes[clean.labels[row]]}/{Path(clean.files[row]).stem}.JPEG" for row in self.test.rows
        ]
