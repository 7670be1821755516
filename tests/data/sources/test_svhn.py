import numpy as np
import pytest
from scipy.io import savemat
from torchvision import datasets
from torchvision.datasets.utils import calculate_md5

from uq_bench.core.errors import UserError
from uq_bench.data.sources.svhn import Svhn


@pytest.mark.parametrize("part", ["train", "test"])
def test_mat_files_are_read_with_ten_as_zero(part, storage, random_pixels, monkeypatch):
    pixels, path = random_pixels(3, 32, 32, 3), storage.root / f"{part}_32x32.mat"
    savemat(path, {"X": np.moveaxis(pixels, 0, -1), "y": np.array([[1], [10], [9]], np.uint8)})
    monkeypatch.setitem(datasets.SVHN.split_list, part, ["", path.name, calculate_md5(path)])

    images = Svhn("svhn", storage).read(part)

    np.testing.assert_array_equal(images.pixels, pixels, strict=True)
    assert images.labels.tolist() == [1, 0, 9]


def test_corrupt_file_raises_user_error(storage):
    (storage.root / "test_32x32.mat").write_bytes(b"MATLAB")
    with pytest.raises(UserError, match=r"test_32x32\.mat fails the official MD5 checksum"):
        Svhn("svhn", storage).read("test")
