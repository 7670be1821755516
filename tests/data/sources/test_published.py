import numpy as np
import pytest

from uq_bench.core.errors import UserError
from uq_bench.data.module import ImageDataModule
from uq_bench.data.sources.cifar import Cifar10, Cifar100
from uq_bench.data.sources.emnist import EmnistLetters
from uq_bench.data.sources.mnist import FashionMnist, Mnist
from uq_bench.data.sources.svhn import Svhn

FILES = {
    Mnist: "MNIST/raw/t10k-images-idx3-ubyte.gz",
    FashionMnist: "FashionMNIST/raw/t10k-images-idx3-ubyte.gz",
    EmnistLetters: "EMNIST/raw/gzip.zip",
    Cifar10: "cifar-10-python.tar.gz",
    Cifar100: "cifar-100-python.tar.gz",
    Svhn: "test_32x32.mat",
}


@pytest.mark.parametrize("source", FILES)
def test_missing_dataset_error_includes_file_url_and_directory(source, storage):
    path = storage.root / FILES[source]
    with pytest.raises(UserError, match=rf"^{path.name} is missing .* http\S+/{path.name} ") as error:
        source("name", storage).read("test")
    assert f"put it in {path.parent}," in str(error.value)
    assert not list(storage.root.iterdir())


@pytest.mark.parametrize("source", FILES)
def test_directory_copy_replaces_official_files(source, storage, save_image, random_pixels):
    channels, height, width = source.shape
    pixels = random_pixels(2, height, width, channels)
    for name, image in zip("xy", pixels, strict=True):
        save_image(f"name/test/{name}_class/0.png", image.squeeze())

    images = source("name", storage).read("test")

    np.testing.assert_array_equal(images.pixels, pixels, strict=True)
    assert images.labels.tolist() == [0, 1] and images.classes == ["x_class", "y_class"]


def test_copy_with_official_names_has_official_labels(storage, write_tree):
    write_tree("fashion/test/ankle_boot", "fashion/test/Bag", "fashion/test/T-shirt_top", count=1)
    assert FashionMnist("fashion", storage).read("test").labels.tolist() == [0, 8, 9]


def test_copy_without_train_split_supports_only_imported_weights(storage, write_tree):
    write_tree("cifar10/test/cat", "cifar10/test/dog", count=5)
    task = ImageDataModule(Cifar10("cifar10", storage), validate_on_test=True)
    assert (len(task.test), len(task.val)) == (8, 2)
    with pytest.raises(UserError, match=r"needs training images, but there is no .*cifar10/train"):
        len(task.train)
