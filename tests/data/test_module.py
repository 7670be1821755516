import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from uq_bench.core.errors import UserError
from uq_bench.data.augment import Augmentation

DEFAULT_SIZES = {"train": 200, "test": 100}
LARGE_SIZES = {"train": 60_000, "test": 26_032}


@pytest.mark.parametrize(
    ("parts", "options", "sizes"),
    [
        (DEFAULT_SIZES, {}, (180, 20, 100)),
        (LARGE_SIZES, {}, (55_000, 5000, 26_032)),
        (DEFAULT_SIZES, {"validate_on_test": True}, (200, 20, 80)),
        (LARGE_SIZES, {"validate_on_test": True}, (60_000, 2000, 24_032)),
        (DEFAULT_SIZES, {"val_size": 0}, (200, 0, 100)),
        (DEFAULT_SIZES, {"val_size": 0, "validate_on_test": True}, (200, 0, 100)),
        (DEFAULT_SIZES, {"train_size": 40, "val_size": 8, "test_size": 12}, (40, 8, 12)),
        (DEFAULT_SIZES, {"classes": ["d", "a"]}, (90, 10, 50)),
        ({"train": 400, "test": 40}, {"test_from": "train"}, (270, 30, 100)),
        ({"train": 400}, {}, (270, 30, 100)),
        ({"train": 400}, {"validate_on_test": True}, (300, 20, 80)),
        (DEFAULT_SIZES | {"val": 36}, {}, (200, 36, 100)),
        (DEFAULT_SIZES | {"val": 36}, {"validate_on_test": True, "val_size": 8}, (200, 8, 100)),
    ],
)
def test_split_sizes_and_stratification(parts, options, sizes, make_task):
    task = make_task(parts, **options)
    splits = task.train, task.val, task.test
    assert tuple(map(len, splits)) == sizes
    assert [split.name for split in splits] == ["train", "val", "test"]
    for split in splits:
        assert np.ptp(np.bincount(split.labels, minlength=len(task.classes))) <= 1


@given(
    parts=st.fixed_dictionaries(
        {"train": st.integers(100, 200)}, optional=dict.fromkeys(["val", "test"], st.integers(30, 60))
    ),
    classes=st.none() | st.lists(st.sampled_from("abcd"), min_size=2, unique=True),
    train_size=st.none() | st.integers(1, 20),
    val_size=st.none() | st.integers(0, 5),
    test_size=st.none() | st.integers(1, 5),
    test_from=st.sampled_from(["test", "train"]),
    validate_on_test=st.booleans(),
)
def test_splits_are_disjoint_and_preserve_labels(make_task, get_image_set, parts, **options):
    task = make_task(parts, **options)
    splits = task.train, task.val, task.test
    assert len(set().union(*map(get_image_set, splits))) == sum(map(len, splits))
    for split in splits:
        originals = ["abcd"[label] for label in split.images.labels[split.rows]]
        assert [task.classes[label] for label in split.labels] == originals


def test_holdout_from_train_uses_no_test_image(make_task, get_image_set):
    holdout_task, default_task = make_task(DEFAULT_SIZES, test_from="train"), make_task(DEFAULT_SIZES)
    used = (
        get_image_set(holdout_task.train) | get_image_set(holdout_task.val) | get_image_set(holdout_task.test)
    )
    assert used == get_image_set(default_task.train) | get_image_set(default_task.val)
    assert "50 test images (25% held out, to leave the test split unused)" in holdout_task.describe_splits()


def test_validate_on_test_uses_no_training_image(make_task, get_image_set):
    imported, trained = make_task(DEFAULT_SIZES, validate_on_test=True), make_task(DEFAULT_SIZES)
    assert get_image_set(imported.val) | get_image_set(imported.test) == get_image_set(trained.test)
    assert "20 validation images (out of the test set)" in imported.describe_splits()


def test_train_size_and_seed_do_not_affect_val_or_test(make_task, get_image_set):
    full = make_task(DEFAULT_SIZES)
    small = make_task(DEFAULT_SIZES, train_size=40).copy_for_training(8, Augmentation(), seed=1)
    assert get_image_set(small.train) < get_image_set(full.train)
    assert (small.val.fingerprint, small.test.fingerprint) == (full.val.fingerprint, full.test.fingerprint)
    assert small.train.fingerprint != full.train.fingerprint


@pytest.mark.parametrize(("classes", "labels"), [(["10", "x"], [2, 3]), ([10, 2], [2, 1]), ([3, 0], [3, 0])])
def test_classes_are_found_by_name_and_then_by_label(classes, labels, make_task):
    assert make_task(DEFAULT_SIZES, names=["1", "2", "10", "x"], classes=classes).source_labels == labels


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": ["cat", "dogs"]}, "no class 'dogs'. Did you mean 'dog'"),
        ({"classes": [0, 3]}, "Labels range from 0 to 2"),
        ({"classes": [-1, 0]}, "Labels range from 0 to 2"),
        ({"classes": ["cat", 0]}, "two or more different classes"),
        ({"classes": ["cat"]}, r"dataset.classes has \[cat\]"),
        ({"val_size": 200}, "val_size=200 leaves none of sample's 200 train images"),
        ({"val_size": 100, "validate_on_test": True}, "leaves none of sample's 100 test images"),
        ({"train_size": 181}, "train_size=181, but sample has only 180"),
        ({"test_size": 101}, "test_size=101, but sample has only 100"),
    ],
)
def test_invalid_options_raise_user_error(options, message, make_task):
    with pytest.raises(UserError, match=message):
        len(make_task(DEFAULT_SIZES, names=["cat", "dog", "owl"], **options).train)
