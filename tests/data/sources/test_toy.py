import numpy as np
import pytest
from sklearn.datasets import load_digits, load_sample_images
from sklearn.neighbors import KNeighborsClassifier

from uq_bench.data.module import ImageDataModule
from uq_bench.data.sources.digits import Digits
from uq_bench.data.sources.photos import sample_photo_patches
from uq_bench.data.sources.toy import Blobs, Moons


@pytest.mark.parametrize(("source", "class_count"), [(Moons, 2), (Blobs, 4)])
def test_points_are_deterministic_in_unit_square_and_separable(
    source, class_count, storage, read_floats, get_image_set
):
    task = ImageDataModule(source("toy", storage))
    train, test = read_floats(task.train).flatten(1), read_floats(task.test).flatten(1)

    assert task.shape == (2, 1, 1) and len(task.classes) == class_count
    assert min(train.min(), test.min()) > 0 and max(train.max(), test.max()) < 1
    assert not get_image_set(task.train) & get_image_set(task.test)
    assert task.test.fingerprint == ImageDataModule(source("toy", storage)).test.fingerprint
    assert KNeighborsClassifier().fit(train, task.train.labels).score(test, task.test.labels) > 0.95


def test_digits_hold_out_a_quarter_and_scale_to_unit_range(storage, read_floats):
    task = ImageDataModule(Digits("digits", storage))
    assert (len(task.train), len(task.val), len(task.test)) == (1213, 135, 449)
    np.testing.assert_allclose(
        read_floats(task.test)[:, 0], load_digits().images[task.test.rows] / 16, atol=0.002
    )


def test_photo_patches_are_crops_of_sample_images():
    patches = sample_photo_patches(20)
    assert patches.pixels.shape == (20, 32, 32, 3) and set(patches.labels) == {0, 1}
    patch, photo = patches.pixels[0], load_sample_images().images[patches.labels[0]]
    corners = np.argwhere((photo == patch[0, 0]).all(-1))
    assert any(np.array_equal(photo[top : top + 32, left : left + 32], patch) for top, left in corners)
