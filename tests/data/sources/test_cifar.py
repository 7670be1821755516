import shutil

import numpy as np
import pytest
from torchvision.datasets.utils import calculate_md5

from uq_bench.core.errors import UserError
from uq_bench.data.sources.cifar import Cifar10, Cifar100


@pytest.mark.parametrize(("source", "class_count"), [(Cifar10, 10), (Cifar100, 100)])
@pytest.mark.parametrize("is_archived", [False, True])
def test_reads_official_files(source, class_count, is_archived, storage, write_cifar, monkeypatch):
    official, root = source.official, storage.root
    written = write_cifar(official, per_file=4)
    if is_archived:
        stem = root / official.filename.removesuffix(".tar.gz")
        archive = shutil.make_archive(stem, "gztar", root, official.base_folder)
        monkeypatch.setattr(official, "tgz_md5", calculate_md5(archive))
        shutil.rmtree(root / official.base_folder)

    for part, (pixels, labels) in written.items():
        images = source("cifar", storage).read(part)
        np.testing.assert_array_equal(images.pixels, pixels, strict=True)
        np.testing.assert_array_equal(images.labels, labels, strict=True)
        assert images.classes == [f"class {label}" for label in range(class_count)]


@pytest.mark.parametrize("name", ["test_batch", "batches.meta"])
def test_pickle_with_wrong_checksum_is_not_loaded(name, storage, write_cifar):
    write_cifar(per_file=1)
    (storage.root / "cifar-10-batches-py" / name).write_bytes(b"not even a pickle")
    with pytest.raises(UserError, match="cifar-10-batches-py fails the official MD5 checksums"):
        Cifar10("cifar10", storage).read("test")
