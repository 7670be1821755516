"""Street View House Numbers, from the official `<split>_32x32.mat` files."""

from torchvision import datasets

from uq_bench.core.errors import UserError
from uq_bench.data.sources.download import RemoteFile
from uq_bench.data.sources.published import PublishedSource
from uq_bench.data.sources.source import DecodedPart, LabelledImages, Part


class Svhn(PublishedSource):
    shape = (3, 32, 32)
    classes = tuple("0123456789")

    def read_official(self, part: Part) -> LabelledImages:
        url, name, md5 = datasets.SVHN.split_list[part]
        file = RemoteFile(url, md5, self.storage.root / name).fetch(self.storage.download)

        def decode() -> DecodedPart:
            try:
                dataset = datasets.SVHN(self.storage.root, split=part)  # relabels digit 0, stored as 10
            except RuntimeError:
                raise UserError(
                    f"{file} fails the official MD5 checksum. Delete it and download it again."
                ) from None
            return dataset.data.transpose(0, 2, 3, 1), dataset.labels, self.classes

        return self.read_cached(part, [file], decode)
