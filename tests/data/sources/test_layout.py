import logging

import pytest

from uq_bench.core.errors import UserError
from uq_bench.data.module import ImageDataModule
from uq_bench.data.sources.layout import find_parts


@pytest.mark.parametrize(
    ("directories", "parts", "expected_log"),
    [
        ("a b", {"train": "."}, ""),
        ("train/a val/a test/a", {"train": "train", "val": "val", "test": "test"}, ""),
        ("Train/a valid/a TEST/a", {"train": "Train", "val": "valid", "test": "TEST"}, ""),
        ("training_set/a test-set/a", {"train": "training_set", "test": "test-set"}, ""),
        ("train/a validation/a", {"train": "train", "test": "validation"}, "validation is the test set"),
        ("train/a train/b", {"train": "train"}, ""),
        ("test/a test/b", {"test": "test"}, ""),
        ("pets/v1/train/a pets/v1/test/a", {"train": "pets/v1/train", "test": "pets/v1/test"}, ""),
        ("pets/a pets/b", {"train": "pets"}, ""),
        ("train/train/a test/test/a", {"train": "train/train", "test": "test/test"}, ""),
        ("bus car train", {"train": "."}, ""),
        ("train/a test/a plots", {"train": "train", "test": "test"}, "Ignoring 'plots'"),
        ("train train/a test test/a plots", {"train": "train", "test": "test"}, "Ignoring 'plots'"),
        ("train/a val/a test", {"train": "train", "test": "val"}, "its images have no labels"),
        ("train/a test", {"train": "train"}, "its images have no labels"),
        ("seg_train/a seg_test/a", {"train": "seg_train", "test": "seg_test"}, ""),
        (
            "seg_train/seg_train/a seg_test/seg_test/a seg_pred/seg_pred",
            {"train": "seg_train/seg_train", "test": "seg_test/seg_test"},
            "Ignoring 'seg_pred'",
        ),
        ("train2017/a val2017/a", {"train": "train2017", "test": "val2017"}, "val2017 is the test set"),
        ("XTrain/a XTrain/b test_v2/a test_v2/b", {"train": "XTrain", "test": "test_v2"}, ""),
        ("toy_train test_tube", {"train": "."}, ""),
        ("toy_train/images test_tube/images", {"train": "."}, ""),
        ("train/a/images test/images", {"train": "train"}, "its images have no labels"),
        ("train/a train/unknown test/unknown", {"train": "train", "test": "test"}, ""),
    ],
)
def test_find_parts_distinguishes_splits_from_classes(
    directories, parts, expected_log, write_tree, tmp_path, caplog
):
    caplog.set_level(logging.INFO, "uq_bench")
    write_tree(*directories.split(), count=1)
    assert find_parts(tmp_path) == {part: tmp_path / name for part, name in parts.items()}
    assert expected_log in caplog.text if expected_log else not caplog.text


@pytest.mark.parametrize(
    ("directories", "message"),
    [
        ("train/a val/a valid/a", "both 'val' and 'valid'"),
        ("a b test/a", "'test' looks like a split"),
        ("train/a/images val/images test/images", "val are not in class directories, so they have no labels"),
        ("cats_train cats_test dogs_train dogs_test", "are named as splits, but have no class directories"),
    ],
)
def test_ambiguous_layout_raises_user_error(directories, message, write_tree, tmp_path):
    write_tree(*directories.split(), count=1)
    with pytest.raises(UserError, match=message):
        find_parts(tmp_path)


@pytest.mark.parametrize(
    ("parts", "sizes", "expected_text"),
    [
        (["."], (13, 2, 5), "(25% held out, as there is no test split); 2 validation images (out of the tr"),
        (["Train", "test"], (18, 2, 20), "20 test images; 2 validation images (out of the training set)"),
        (["train", "valid", "test"], (20, 20, 20), "20 validation images (its own)"),
    ],
)
def test_missing_splits_are_held_out(
    parts, sizes, expected_text, make_folder_source, write_tree, get_image_set
):
    write_tree(*(f"{part}/{name}" for part in parts for name in "ab"), count=10)
    task = ImageDataModule(make_folder_source())
    splits = task.train, task.val, task.test
    assert tuple(map(len, splits)) == sizes and expected_text in task.describe_splits()
    assert len(set().union(*map(get_image_set, splits))) == 20 * len(parts)


def test_classes_with_the_same_subdirectories_must_be_confirmed(make_folder_source, write_tree):
    variants = ["color", "grayscale", "segmented"]
    write_tree(*(f"{variant}/{name}" for variant in variants for name in ("healthy", "rust")))
    with pytest.raises(
        UserError, match=r"'healthy', 'rust'.*/color\. .*classes=\[color,grayscale,segmented\]"
    ):
        ImageDataModule(make_folder_source())
    assert ImageDataModule(make_folder_source(), classes=variants).classes == variants


def test_classes_with_different_subdirectories_need_no_confirmation(make_folder_source, write_tree):
    write_tree("cat/manx", "cat/other", "dog/pug", "dog/other")
    assert ImageDataModule(make_folder_source()).classes == ["cat", "dog"]


@pytest.mark.parametrize(
    "directories", ["train/a train/b", "seg_train/a seg_train/b", "train/a train/b test"]
)
def test_imported_weights_are_not_scored_on_a_training_directory(directories, make_folder_source, write_tree):
    write_tree(*directories.split(), count=10)
    with pytest.raises(UserError, match="train, which the imported weights may have trained on"):
        ImageDataModule(make_folder_source(), validate_on_test=True)
