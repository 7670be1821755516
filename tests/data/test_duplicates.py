from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from uq_bench.core.cache import compute_uncached
from uq_bench.core.errors import UserError
from uq_bench.data import duplicates
from uq_bench.data.module import ImageDataModule, split_holdout
from uq_bench.data.ood import create_ood_split, exclude_task_images, read_image_directory
from uq_bench.data.outliers import exclude_training_outliers, load_training_outliers
from uq_bench.data.sources import source, streaming
from uq_bench.data.sources.source import LabelledImages, Source, Storage
from uq_bench.data.splits import StoredSplit
from uq_bench.data.subsets import split_stratified
from uq_bench.store.store import Store


def create_images(image_ids, dtype=np.uint8):
    """Equal ids give identical images."""
    image_ids = np.array(image_ids, "<u4")
    pixels = image_ids.view(np.uint8).reshape(-1, 2, 2, 1)
    pixels = pixels if dtype == np.uint8 else (pixels / 255).astype(dtype)
    return LabelledImages(pixels, image_ids.astype(np.int64) % 2, ["even", "odd"])


def get_image_ids(split):
    return split.images.pixels[split.rows].reshape(-1, 4).view("<u4").ravel().tolist()


def create_split_from_ids(image_ids, task):
    return create_ood_split("other", StoredSplit.from_images("other", create_images(image_ids)), task)


class IdSource(Source):
    def __init__(self, dtype=np.uint8, **image_ids):
        super().__init__("sample", Storage(None))
        self.parts = {part: create_images(part_ids, dtype) for part, part_ids in image_ids.items()}

    location = "memory"

    def has(self, part):
        return part in self.parts

    def read(self, part):
        return self.parts[part]


class OfficialSource(IdSource):
    has_official_splits = True


@settings(max_examples=100)
@given(
    part_names=st.sets(st.sampled_from(["val", "test"])),
    id_count=st.integers(1, 150),
    seed=st.integers(0, 2**16),
    test_from=st.sampled_from(["test", "train"]),
    validate_on_test=st.booleans(),
    val_size=st.none() | st.integers(0, 8),
)
def test_no_image_content_is_on_both_sides_of_a_split(part_names, id_count, seed, **options):
    rng = np.random.default_rng(seed)

    def draw_ids(offset):
        """Unique ids, and ids from a range that all parts share."""
        shared_ids = rng.integers(id_count, size=80)
        return rng.permutation([*shared_ids, *range(offset, offset + 100)])

    parts = {part: draw_ids(1000 * (i + 1)) for i, part in enumerate(["train", *sorted(part_names)])}
    task = ImageDataModule(IdSource(**parts), **options)
    other = create_split_from_ids(draw_ids(9000), task)
    outliers = load_training_outliers(replace(other, original=split_holdout(other.original, "train")), task)
    ood = exclude_training_outliers(exclude_task_images(other, task), outliers, False, compute_uncached)

    splits = [task.train, *task.split_validation(), task.test, outliers, ood.original]
    id_sets = [set(get_image_ids(split)) for split in splits]
    assert len(set().union(*id_sets)) == sum(map(len, id_sets))


def test_a_duplicated_dataset_is_split_completely_and_in_proportion():
    task = ImageDataModule(IdSource(train=[*range(400)] * 2))
    class_counts = [np.bincount(split.labels).tolist() for split in (task.train, task.val, task.test)]
    assert class_counts == [[270, 270], [30, 30], [100, 100]]


def test_an_image_with_more_copies_than_the_test_size_is_in_the_training_split():
    task = ImageDataModule(IdSource(train=[0] * 100 + [*range(1, 101)]))
    assert get_image_ids(task.train).count(0) == 100 and len(task.test) == 50


def test_a_split_that_divides_no_duplicates_is_unchanged():
    rows, labels, groups = np.arange(100), np.arange(100) % 4, np.arange(100)
    expected, remaining = split_stratified(rows, labels, 25, "val")
    groups[remaining[:10]] = groups[remaining[0]]
    np.testing.assert_array_equal(split_stratified(rows, labels, 25, "val", groups)[0], expected)


def test_images_shared_by_source_parts_are_excluded_and_counted():
    task = ImageDataModule(IdSource(train=range(50), val=range(46, 70), test=[0, 1, 2, *range(68, 80)]))
    assert [get_image_ids(split) for split in (task.train, task.val, task.test)] == [
        [*range(50)],
        [*range(50, 70)],
        [*range(70, 80)],
    ]
    assert [note.partition(",")[0] for note in task.get_notes()] == [
        "3 of 15 test images are identical to train images",
        "2 of 12 test images are identical to val images",
        "4 of 24 val images are identical to train images",
    ]


@pytest.mark.parametrize("options", [{"train_size": 2}, {"validate_on_test": True, "val_size": 0}])
def test_test_images_are_compared_with_the_whole_training_part(options):
    task = ImageDataModule(IdSource(train=range(50), test=range(30, 60)), **options)
    assert get_image_ids(task.test) == [*range(50, 60)]


def test_official_test_set_is_not_deduplicated():
    assert len(ImageDataModule(OfficialSource(train=range(50), test=range(30, 60))).test) == 30


def test_test_part_of_only_training_duplicates_raises_user_error():
    with pytest.raises(UserError, match="All 10 test images of memory are identical to train images"):
        ImageDataModule(IdSource(train=range(50), test=range(10)))


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("options", [{}, {"train_size": 2, "test_size": 2}, {"test_from": "train"}])
@pytest.mark.parametrize("task_ids", [range(40), range(100, 140)])
def test_an_ood_set_is_compared_with_every_image_of_the_source(task_ids, options, dtype):
    task = ImageDataModule(IdSource(dtype, train=range(100), test=range(100, 140)), **options)
    with pytest.raises(UserError, match="40 of the 50 images of ood/other are sample's own"):
        exclude_task_images(create_split_from_ids([*task_ids, *range(500, 510)], task), task)

    remaining = exclude_task_images(create_split_from_ids([*task_ids, *range(500, 550)], task), task)
    assert get_image_ids(remaining.original) == [*range(500, 550)]


@pytest.mark.parametrize("max_decoded_bytes", [2**30, 0], ids=["decoded", "streamed"])
def test_files_are_compared_by_decoded_content(
    max_decoded_bytes, make_folder_source, save_image, random_pixels, get_image_set, tmp_path, monkeypatch
):
    monkeypatch.setattr(source, "MAX_DECODED_BYTES", max_decoded_bytes)
    for index, pixels in enumerate(random_pixels(40, 8, 8, 3)):
        with Image.open(save_image(f"{index % 2}/{index}.jpg", pixels)) as image:
            save_image(f"{index % 2}/{index} (1).png", image)

    task = ImageDataModule(make_folder_source())

    splits = task.train, task.val, task.test
    assert [(len(split), len(get_image_set(split))) for split in splits] == [(54, 27), (6, 3), (20, 10)]
    with pytest.raises(UserError, match="80 of the 80 images"):
        exclude_task_images(create_ood_split("root", read_image_directory(tmp_path, task), task), task)


@pytest.mark.parametrize("max_decoded_bytes", [2**30, 0], ids=["decoded", "streamed"])
def test_second_read_loads_hashes_from_store(
    max_decoded_bytes, make_folder_source, write_tree, tmp_path, monkeypatch
):
    def read_fingerprints():
        dataset = make_folder_source()
        dataset.storage = dataset._parts.storage = Storage(tmp_path, cache=Store(tmp_path / ".store"))
        task = ImageDataModule(dataset)
        return [split.fingerprint for split in (task.train, *task.split_validation(), task.test)]

    monkeypatch.setattr(source, "MAX_DECODED_BYTES", max_decoded_bytes)
    write_tree("a", "b", count=20)
    expected = read_fingerprints()
    monkeypatch.delattr(duplicates, "hash_images")
    monkeypatch.delattr(streaming, "hash_images")
    assert read_fingerprints() == expected
