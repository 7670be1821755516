import numpy as np
import pytest
from PIL import Image

from uq_bench.core.errors import UserError
from uq_bench.data.module import ImageDataModule
from uq_bench.data.released.imagenet_c import ImageNetC
from uq_bench.data.sources.imagenet import ImageNet

NAMES = [f"n0{row // 5}/ILSVRC2012_val_{row:08}.JPEG" for row in range(10)]


@pytest.fixture
def task(storage, save_image):
    for index, name in enumerate(NAMES):
        save_image(f"imagenet/val/{name}", Image.new("RGB", (30, 20), (20 * index,) * 3))
    return ImageDataModule(ImageNet("imagenet", storage), classes=["n01", "n00"], validate_on_test=True)


def test_scored_images_are_read_per_severity_without_cropping(task, save_image, random_pixels, read_pixels):
    def write(severity, row):
        pixels = random_pixels(224, 224, 3, seed=[severity, row])
        return np.asarray(Image.open(save_image(f"imagenet-c/fog/{severity}/{NAMES[row]}", pixels)))

    written = {severity: np.stack([write(severity, row) for row in range(10)]) for severity in (1, 5)}

    splits = ImageNetC(task, task.test).load_splits(["fog"], [5, 1])

    assert [split.title for split in splits] == ["imagenet-c/fog@5", "imagenet-c/fog@1"]
    assert splits[0].fingerprint != splits[1].fingerprint
    for split in splits:
        np.testing.assert_array_equal(read_pixels(split), written[split.severity][task.test.rows])
        assert split.labels.tolist() == [1] * 4 + [0] * 4


def test_missing_severity_error_includes_url_and_path(task):
    with pytest.raises(UserError, match=r"imagenet-c/fog/3/.*zenodo\.org/records/2235448.* in \S+imagenet-c"):
        ImageNetC(task, task.test).load_split("fog", 3)


def test_missing_image_raises_on_split_creation(task, save_image):
    *present, absent = (NAMES[row] for row in task.test.rows)
    for name in present:
        save_image(f"imagenet-c/fog/3/{name}", Image.new("RGB", (2, 2)))
    with pytest.raises(UserError, match=absent):
        ImageNetC(task, task.test).load_split("fog", 3)
