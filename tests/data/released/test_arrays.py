import shutil

import numpy as np
import pytest
from torchvision.datasets.utils import calculate_md5

from uq_bench.core.errors import UserError
from uq_bench.data.module import ImageDataModule
from uq_bench.data.released.arrays import Cifar10C, Cifar100C, MnistC
from uq_bench.data.sources.cifar import Cifar10, Cifar100
from uq_bench.data.sources.mnist import Mnist


def apply_mock_fog(pixels, severity):
    """Return pixels that identify both the image and `severity`."""
    return pixels ^ np.uint8(severity)


def write_release(directory, pixels, labels):
    directory.mkdir()
    means = pixels.mean((1, 2), keepdims=True)
    low_contrast = [means + factor * (pixels - means) for factor in (0.75, 0.5, 0.4, 0.3, 0.15)]
    np.save(directory / "contrast.npy", np.concatenate(low_contrast).astype(np.uint8))
    np.save(
        directory / "fog.npy", np.concatenate([apply_mock_fog(pixels, severity) for severity in range(1, 6)])
    )
    np.save(directory / "labels.npy", np.tile(labels, 5).astype(np.uint8))


@pytest.fixture
def cifar10c(storage, write_cifar):
    write_release(storage.root / "CIFAR-10-C", *write_cifar()["test"])
    task = ImageDataModule(Cifar10("cifar10", storage))
    return Cifar10C(task, task.test)


@pytest.mark.parametrize(("source", "release"), [(Cifar10, Cifar10C), (Cifar100, Cifar100C)])
def test_severity_splits_contain_only_scored_images(
    source, release, storage, write_cifar, read_pixels, monkeypatch
):
    directory = storage.root / release.archive.removesuffix(".tar")
    write_release(directory, *write_cifar(source.official)["test"])
    archive = shutil.make_archive(directory, "tar", storage.root, directory.name)
    monkeypatch.setattr(release, "md5", calculate_md5(archive))
    shutil.rmtree(directory)
    task = ImageDataModule(source("cifar", storage), validate_on_test=True)

    splits = release(task, task.test).load_splits(["fog"], [5, 1, 3])

    assert (len(task.test), len(task.val)) == (16, 4)
    assert [split.title for split in splits] == [f"{release.name}/fog@{level}" for level in (5, 1, 3)]
    for split in splits:
        np.testing.assert_array_equal(
            read_pixels(split), apply_mock_fog(read_pixels(task.test), split.severity)
        )
        np.testing.assert_array_equal(split.labels, task.test.labels)
        assert isinstance(split.images.pixels, np.memmap)


def test_class_subset_uses_task_labels(cifar10c, read_pixels):
    task = ImageDataModule(cifar10c.task.source, classes=[5, 3])
    subset = task.test.sample_subset(2, "shift")
    split = Cifar10C(task, subset).load_split("fog", 2)
    np.testing.assert_array_equal(read_pixels(split), apply_mock_fog(read_pixels(subset), 2))
    assert split.images.labels[split.rows].tolist() == [[5, 3][label] for label in split.labels]


def test_directory_copy_is_matched_by_correlation(storage, save_image, random_pixels, read_pixels):
    pixels, labels = random_pixels(12, 32, 32, 3), np.arange(12) % 2
    write_release(storage.root / "CIFAR-10-C", pixels, labels)
    for row in range(10):
        save_image(f"cifar10/test/{labels[row]}/{row * 7 % 10}.png", pixels[row])

    def load_task_and_split():
        task = ImageDataModule(Cifar10("cifar10", storage), validate_on_test=True)
        return task, Cifar10C(task, task.test).load_split("fog", 4)

    task, split = load_task_and_split()
    assert len(split) == 8
    np.testing.assert_array_equal(read_pixels(split), apply_mock_fog(read_pixels(task.test), 4))

    save_image("cifar10/test/0/unmatched.png", random_pixels(32, 32, 3, seed=1))
    with pytest.raises(UserError, match="images with no match in cifar10-c"):
        load_task_and_split()


@pytest.mark.parametrize(
    ("name", "corrupt_file", "message"),
    [
        ("fog", lambda path: path.unlink(), r"fog\.npy is missing or corrupt"),
        ("fog", lambda path: path.write_bytes(path.read_bytes()[:-9]), r"fog\.npy is missing or corrupt"),
        ("fog", lambda path: np.save(path, np.load(path)[:20]), "does not have the shape"),
        ("labels", lambda path: np.save(path, np.load(path)[::-1]), "are not those of cifar10's test set"),
    ],
)
def test_corrupt_release_raises_user_error(name, corrupt_file, message, cifar10c):
    corrupt_file(cifar10c.directory / f"{name}.npy")
    with pytest.raises(UserError, match=message):
        cifar10c.load_split("fog", 1)


def test_unknown_corruption_error_has_suggestion(cifar10c):
    with pytest.raises(UserError, match="Did you mean 'spatter'"):
        cifar10c.load_splits(["splatter"], [1])


def test_missing_release_error_includes_url(cifar10c):
    with pytest.raises(UserError, match=r"zenodo\.org/records/3555552/files/CIFAR-100-C\.tar"):
        Cifar100C(cifar10c.task, cifar10c.test).load_split("fog", 1)


@pytest.mark.parametrize("shape", [(10, 28, 28), (10, 28, 28, 1)])
def test_mnist_c_has_no_severities(shape, storage, write_idx, random_pixels, read_pixels):
    pixels, labels = random_pixels(10, 28, 28), np.arange(10) % 2
    write_idx("MNIST/raw/t10k", pixels, labels)
    directory = storage.root / "mnist_c/zigzag"
    directory.mkdir(parents=True)
    np.save(directory / "test_images.npy", apply_mock_fog(pixels, 1).reshape(shape))
    np.save(directory / "test_labels.npy", labels)
    task = ImageDataModule(Mnist("mnist", storage), validate_on_test=True)

    [split] = MnistC(task, task.test).load_splits(["zigzag"], [1, 2, 3])

    assert split.title == "mnist-c/zigzag" and len(split) == 8
    np.testing.assert_array_equal(read_pixels(split), apply_mock_fog(read_pixels(task.test), 1))
    assert len(set(MnistC.corruptions)) == 15 and "identity" not in MnistC.corruptions
