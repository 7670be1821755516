import shutil

import numpy as np
import pytest
from torchvision import datasets
from torchvision.datasets.utils import calculate_md5

from uq_bench.core.errors import UserError
from uq_bench.data.sources.emnist import EmnistLetters
from uq_bench.data.sources.mnist import FashionMnist, Mnist
from uq_bench.data.sources.source import Storage


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize(("part", "prefix"), [("train", "train"), ("test", "t10k")])
@pytest.mark.parametrize(
    ("source", "directory", "last_class"),
    [(Mnist, "MNIST", "9"), (FashionMnist, "FashionMNIST", "Ankle boot")],
)
def test_idx_files_are_read(
    source, directory, last_class, part, prefix, suffix, storage, write_idx, random_pixels
):
    pixels = random_pixels(3, 28, 28)
    write_idx(f"{directory}/raw/{prefix}", pixels, [9, 0, 4], suffix)

    images = source("name", storage).read(part)

    np.testing.assert_array_equal(images.pixels, pixels[..., None], strict=True)
    np.testing.assert_array_equal(images.labels, np.array([9, 0, 4]), strict=True)
    assert images.classes[9] == last_class


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("byte_count", [0, 10, 500])
def test_truncated_file_raises_user_error(suffix, byte_count, storage, write_idx, random_pixels):
    write_idx("MNIST/raw/t10k", random_pixels(3, 28, 28), [0, 1, 2], suffix)
    path = storage.root / f"MNIST/raw/t10k-images-idx3-ubyte{suffix}"
    path.write_bytes(path.read_bytes()[:byte_count])
    with pytest.raises(UserError, match=f"{path.name} is truncated"):
        Mnist("mnist", storage).read("test")


@pytest.mark.parametrize(("side", "labels"), [(28, [0, 1]), (28, [0, 1, 10]), (20, [0, 1, 2])])
def test_wrong_shape_or_labels_raise_user_error(side, labels, storage, write_idx, random_pixels):
    write_idx("MNIST/raw/t10k", random_pixels(3, side, side), labels)
    with pytest.raises(UserError, match="are not mnist's images and their labels"):
        Mnist("mnist", storage).read("test")


@pytest.mark.parametrize("zipped", [False, True])
def test_emnist_is_transposed_and_labels_start_at_zero(zipped, storage, write_idx, monkeypatch):
    upright = np.zeros((2, 28, 28), np.uint8)
    upright[:, 4:24, 6] = upright[:, 23, 6:16] = 255  # an L
    directory = "unzipped/gzip" if zipped else "EMNIST/raw"
    write_idx(f"{directory}/emnist-letters-test", upright.transpose(0, 2, 1), [12, 26], ".gz")
    if zipped:
        archive = shutil.make_archive(storage.root / "EMNIST/raw/gzip", "zip", storage.root / "unzipped")
        monkeypatch.setattr(datasets.EMNIST, "md5", calculate_md5(archive))

    images = EmnistLetters("emnist", storage).read("test")

    np.testing.assert_array_equal(images.pixels[..., 0], upright)
    assert [images.classes[label] for label in images.labels] == ["l", "z"]


@pytest.mark.real_data
def test_real_test_set_has_expected_label_counts_and_mean(real_data):
    images = Mnist("mnist", Storage(real_data)).read("test")
    assert np.bincount(images.labels).tolist() == [980, 1135, 1032, 1010, 982, 892, 958, 1028, 974, 1009]
    assert images.pixels.mean() / 255 == pytest.approx(0.1325, abs=1e-4)
