from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

from uq_bench.core.errors import UserError
from uq_bench.data.module import ImageDataModule
from uq_bench.data.sources.source import LabelledImages, Source, Storage


class GroupedSource(Source):
    """Groups of the given sizes in each part. `copy_count` images repeat the pixels of another image."""

    def __init__(self, sizes_by_part, seed=0, copy_count=0):
        super().__init__("grouped", Storage(None))
        rng, self.parts = np.random.default_rng(seed), {}
        for index, (part, sizes) in enumerate(sizes_by_part.items()):
            groups = rng.permutation(np.repeat(1000 * index + np.arange(len(sizes)), sizes))
            pixels = rng.integers(256, size=(len(groups), 2, 2, 3), dtype=np.uint8)
            copies, originals = rng.integers(len(groups), size=(2, copy_count))
            pixels[copies] = pixels[originals]
            self.parts[part] = LabelledImages(pixels, rng.integers(3, size=len(groups)), "abc", groups=groups)

    location = "memory"

    def has(self, part):
        return part in self.parts

    def read(self, part):
        return self.parts[part]


@settings(max_examples=100)
@given(
    sizes=st.lists(st.integers(1, 8), min_size=60, max_size=90),
    parts=st.sampled_from([["train"], ["train", "test"], ["train", "val", "test"]]),
    options=st.sampled_from([{}, {"test_from": "train"}, {"validate_on_test": True}, {"val_size": 40}]),
    classes=st.sampled_from([None, ["c", "a"]]),
    seed=st.integers(0, 1000),
    copy_count=st.integers(0, 10),
)
def test_no_group_and_no_image_crosses_a_split(
    sizes, parts, options, classes, seed, copy_count, get_image_set
):
    source = GroupedSource(dict.fromkeys(parts, sizes), seed, copy_count)
    try:
        task = ImageDataModule(source, classes=classes, **options)
        splits = [task.train, *task.split_validation(), task.test]
    except UserError as error:
        assert "group" in str(error) or "dataset.val_size" in str(error)
        reject()
    assert all(map(len, splits))
    for first, second in combinations(splits, 2):
        assert not set(first.sample_columns["group"]) & set(second.sample_columns["group"])
        assert not get_image_set(first) & get_image_set(second)
    if parts == ["train"] and classes is None:
        assert sum(map(len, splits)) == sum(sizes)


def test_grouped_splits_have_the_usual_sizes():
    task = ImageDataModule(GroupedSource({"train": [10] * 400}))
    assert list(map(len, [task.test, task.train, *task.split_validation()])) == [1000, 2700, 150, 150]


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ([50] * 3, "none can be held out for testing"),
        ([50] * 8, "fits in 30 validation images"),
        ([10] * 16, "fits in 5 calibration images"),
    ],
)
def test_groups_that_are_too_large_are_named_in_the_error(sizes, message):
    with pytest.raises(UserError, match=message):
        ImageDataModule(GroupedSource({"train": sizes})).split_validation()
