import numpy as np
import pytest
from PIL import Image

from uq_bench.core.errors import UserError
from uq_bench.data.module import ImageDataModule
from uq_bench.data.sources.imagenet import ImageNet
from uq_bench.data.sources.preprocessing import ImagePreprocessor


def test_val_directory_is_test_set_and_decodes_mixed_modes(storage, save_image, read_pixels):
    save_image("imagenet/val/n01440764/cmyk.JPEG", Image.new("CMYK", (50, 40), (0, 255, 255, 0)))
    save_image("imagenet/val/n01440764/grey.JPEG", Image.new("L", (30, 60), 90))
    save_image("imagenet/val/n15075141/png.JPEG", Image.new("RGBA", (300, 260), "blue"), format="PNG")

    task = ImageDataModule(ImageNet("imagenet", storage), val_size=0, validate_on_test=True)

    assert task.classes == ["n01440764", "n15075141"] and task.test.labels.tolist() == [0, 0, 1]
    assert task.shape == (3, 224, 224)
    colours = np.array([[255, 0, 0], [90, 90, 90], [0, 0, 255]])[:, None, None]
    assert np.abs(read_pixels(task.test) - colours).max() <= 1
    with pytest.raises(UserError, match="needs training images"):
        len(task.train)


def test_random_crops_apply_only_in_training(storage, write_tree, read_pixels):
    write_tree(*(f"imagenet/{part}/{wnid}" for part in ("train", "val") for wnid in ("n1", "n2")), count=5)
    task = ImageDataModule(ImageNet("imagenet", storage, ImagePreprocessor((3, 4, 4))))

    def sample_crops(seed):
        return next(task.train.iterate_pixels([slice(None)], training_seed=seed)).numpy()

    assert (len(task.train), len(task.val), len(task.test)) == (9, 1, 10)
    assert np.array_equal(sample_crops(0), sample_crops(0)) and np.array_equal(
        sample_crops(None), read_pixels(task.train)
    )
    assert len({sample_crops(seed).tobytes() for seed in (None, 0, 1)}) == 3


def test_missing_imagenet_error_includes_url(storage):
    with pytest.raises(UserError, match=r"no .*imagenet/val\. .*image-net\.org"):
        ImageNet("imagenet", storage)


def test_val_without_classes_error_includes_expected_layout(storage, write_tree):
    write_tree("imagenet/val")
    with pytest.raises(UserError, match="val/<class>/<image>"):
        ImageDataModule(ImageNet("imagenet", storage))
