from pathlib import Path

import pytest

from uq_bench.data.module import ImageDataModule
from uq_bench.data.ood import read_image_directory
from uq_bench.data.sources.masks import find_masks


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        (["a/scan (1).png"], ["a/scan (1)_mask.png", "a/scan (1)_mask_1.png"]),
        (["a/x.jpg"], ["a/x_Segmentation.png", "a/mask_x.png", "a/x-gt.png", "a/masks/x.png"]),
        (["a/images/x.png", "a/images/y.png"], ["a/masks/x.png", "a/masks/y_mask.png"]),
        (["a/x_mask.png", "a/y.png", "a/damask.png", "a/da.png", "a/mask_1.png"], []),
        (["mask/1.png", "mask/2.png"], []),
    ],
)
def test_find_masks_requires_matching_image_name(images, masks):
    assert find_masks([Path(name) for name in images + masks]) == set(map(Path, masks))


@pytest.mark.parametrize(("image_name", "mask_name"), [("{}", "{}_mask"), ("images/{}", "masks/{}")])
def test_masks_are_excluded_and_counted(
    image_name, mask_name, make_folder_source, save_image, random_pixels, get_image_set, tmp_path
):
    for index, pixels in enumerate(random_pixels(20, 6, 6)):
        save_image(f"{index % 2}/{image_name.format(index)}.png", pixels)
    expected = get_image_set(ImageDataModule(make_folder_source()).train)
    for index, pixels in enumerate(random_pixels(20, 6, 6)):
        save_image(f"{index % 2}/{mask_name.format(index)}.png", pixels > 128)

    task = ImageDataModule(make_folder_source())

    assert get_image_set(task.train) == expected and len(task.train) + len(task.val) + len(task.test) == 20
    [note] = task.get_notes()
    assert note.startswith("20 segmentation masks") and f"0/{mask_name.format(0)}.png" in note
    assert len(read_image_directory(tmp_path, task)) == 20
