import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats
from torch.nn import functional as F

from uq_bench.core.errors import UserError
from uq_bench.data import ood
from uq_bench.data.module import ImageDataModule, read_part
from uq_bench.data.sources.imagenet import ImageNet
from uq_bench.data.sources.preprocessing import ImagePreprocessor
from uq_bench.data.sources.toy import Blobs, Moons
from uq_bench.data.splits import NoiseSplit

PART_SIZES = {"test": 4}


@pytest.mark.parametrize(
    ("far", "names", "scale"), [(False, "ab", 1), (True, "abc", 2000), (True, "ab", 100)]
)
def test_noise_is_uniform_up_to_its_scale(far, names, scale, make_task, read_floats):
    split = ood.create_noise_split(make_task(PART_SIZES, names=names), 2000, far)
    images = read_floats(split)
    assert (
        images.shape == (2000, 3, 2, 2) and split.labels is None and torch.equal(images, read_floats(split))
    )
    assert stats.kstest(images.flatten() / scale, "uniform").statistic < 0.02


def test_noise_splits_are_uncorrelated(make_task, read_floats):
    task = make_task(PART_SIZES)
    splits = [
        ood.create_noise_split(task, 500, False),
        ood.create_noise_split(task, 500, True),
        NoiseSplit("tuning", task.shape, 500),
    ]
    correlations = np.corrcoef([read_floats(split).flatten() for split in splits])
    assert np.abs(correlations - np.eye(3)).max() < 0.05
    assert len({split.fingerprint for split in splits}) == 3


@pytest.mark.parametrize(
    ("ood_shape", "task_shape"),
    [((3, 32, 32), (1, 28, 28)), ((1, 28, 28), (3, 32, 32)), ((3, 8, 8), (3, 8, 8))],
)
def test_ood_dataset_is_converted_to_task_shape(ood_shape, task_shape, make_split, make_task, read_floats):
    original = make_split(3, ood_shape)
    split = ood.create_ood_split("other", original, make_task(PART_SIZES, task_shape))

    expected = F.interpolate(read_floats(original), task_shape[1:], mode="bilinear", antialias=True)
    if task_shape[0] == 1:
        expected = torch.einsum("nchw,c->nhw", expected, torch.tensor([0.299, 0.587, 0.114]))[:, None]
    assert split.name == "ood/other" and split.labels is None
    torch.testing.assert_close(read_floats(split), expected.expand(3, *task_shape), atol=1.5 / 255, rtol=0)


def test_directory_and_dataset_give_equal_pixels(make_split, make_task, save_image, read_floats, tmp_path):
    original, task = make_split(3, (3, 20, 30)), make_task(PART_SIZES, (1, 8, 8))
    for name, pixels in zip(["0", "a/1", "a/b/2"], original.images.pixels, strict=True):
        save_image(f"lsun/{name}.png", pixels)
    directory_split = ood.create_ood_split("lsun", ood.read_image_directory(tmp_path / "lsun", task), task)
    assert torch.equal(
        read_floats(directory_split), read_floats(ood.create_ood_split("lsun", original, task))
    )


def test_ood_files_use_test_preprocessing(make_task, storage, write_tree):
    requested = ImagePreprocessor((3, 4, 4), 0.5, "bicubic")
    write_tree("imagenet/val/a", "imagenet/val/b")
    assert ood.get_task_preprocessor(ImageDataModule(ImageNet("imagenet", storage, requested))) == requested
    assert ood.get_task_preprocessor(
        make_task(PART_SIZES, (1, 8, 8), framing=requested)
    ) == ImagePreprocessor((1, 8, 8))


def test_directory_without_images_raises_user_error(make_task, tmp_path):
    (tmp_path / "data.mdb").touch()
    with pytest.raises(UserError, match="contains no images"):
        ood.read_image_directory(tmp_path, make_task(PART_SIZES))


def test_point_and_image_datasets_cannot_be_paired(storage, save_image, make_task, read_floats):
    moons, blobs = ImageDataModule(Moons("moons", storage)), ImageDataModule(Blobs("blobs", storage))
    assert torch.equal(read_floats(ood.create_ood_split("blobs", blobs.test, moons)), read_floats(blobs.test))

    save_image("imagenet/val/a/0.png", Image.new("RGB", (4, 4)))
    imagenet = read_part(ImageNet("imagenet", storage, ood.get_task_preprocessor(moons)), "test")
    for split, task in [(imagenet, moons), (moons.test, make_task(PART_SIZES))]:
        with pytest.raises(UserError, match="2-D points"):
            ood.create_ood_split("other", split, task)
    with pytest.raises(UserError, match="2-D points"):
        ood.read_image_directory(storage.root, moons)
