import numpy as np
import pytest
from PIL import Image

from uq_bench.core.errors import UserError
from uq_bench.data.sources.npz import Npz
from uq_bench.data.splits import StoredSplit

PIXELS = np.random.default_rng(0).integers(256, size=(6, 5, 7, 3), dtype=np.uint8)
LABELS = np.arange(6) % 2


@pytest.fixture
def read_npz(storage):
    def read(arrays, **options):
        np.savez_compressed(storage.root / "data.npz", **arrays)
        return Npz("npz", storage, root=str(storage.root / "data.npz"), **options)

    return read


def test_the_layouts_of_medmnist_and_keras(read_npz):
    arrays = {}
    for index, part in enumerate(("train", "val", "test")):
        arrays |= {f"{part}_images": PIXELS[..., index], f"{part}_labels": LABELS[:, None]}
    images = read_npz(arrays).read("val")
    assert np.array_equal(images.pixels, PIXELS[..., 1:2]) and np.array_equal(images.labels, LABELS)
    source = read_npz({"x_train": PIXELS, "y_train": LABELS, "classes": ["wren", "robin"]})
    assert source.classes == ["wren", "robin"] and source.is_training_only


@pytest.mark.parametrize(
    "images", [PIXELS.transpose(0, 3, 1, 2), PIXELS / 255, PIXELS.astype(np.int64), PIXELS * 0.02 - 2]
)
def test_other_axis_orders_and_pixel_types_give_the_same_pixels(read_npz, images):
    part = read_npz({"images": images, "labels": LABELS, "groups": list("bbaacc")}).read("train")
    assert np.array_equal(part.pixels, PIXELS) and part.groups.tolist() == [1, 1, 0, 0, 2, 2]


@pytest.mark.parametrize("max_bytes", [2**30, 0])
def test_resized_images_are_stored_or_streamed(read_npz, read_pixels, monkeypatch, max_bytes):
    monkeypatch.setattr("uq_bench.data.sources.source.MAX_DECODED_BYTES", max_bytes)
    source = read_npz({"images": PIXELS, "labels": LABELS}, size=[10, 14])
    split = StoredSplit.from_images("train", source.read("train"))
    expected = [Image.fromarray(image).resize((14, 10), Image.Resampling.BILINEAR) for image in PIXELS]
    assert np.array_equal(read_pixels(split), expected) and split.is_streamed == (max_bytes == 0)
    other = read_npz({"images": 255 - PIXELS, "labels": LABELS}, size=[10, 14])
    assert other.read("train").fingerprint != split.images.fingerprint


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"arr_0": PIXELS}, "It has: arr_0"),
        ({"images": PIXELS}, "no label for row 0 of images"),
        ({"images": PIXELS, "labels": [0, 1, np.nan, 1, 0, 1]}, "no label for row 2"),
        ({"images": PIXELS, "labels": np.eye(6)}, "multi-label"),
        ({"images": PIXELS, "labels": LABELS[:5]}, r"6 images, but its labels have the shape \(5,\)"),
        ({"images": PIXELS, "labels": 2 * LABELS, "classes": ["a", "b"]}, "row 1 .* is 2"),
        ({"images": np.zeros((6, 8, 8, 8)), "labels": LABELS}, "Volumes"),
        ({"images": PIXELS, "labels": LABELS.astype(object)}, "Cannot read labels"),
    ],
)
def test_invalid_arrays_name_the_cause(read_npz, arrays, message):
    with pytest.raises(UserError, match=message):
        read_npz(arrays)
