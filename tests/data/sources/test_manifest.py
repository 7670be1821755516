import sys

import numpy as np
import pandas as pd
import pytest

from uq_bench.core.errors import UserError
from uq_bench.data.sources.manifest import Manifest

CLEAN = """path,label,split,group
train/cat/0.png,cat,train,p1
train/cat/1.png,cat,train,p1
train/dog/0.png,dog,train,p2
train/dog/1.png,dog,train,p3
test/cat/0.png,cat,test,p4
test/cat/1.png,cat,test,p5
test/dog/0.png,dog,test,p5
test/dog/1.png,dog,test,p6
"""


@pytest.fixture
def read_manifest(storage, write_tree):
    write_tree("train/cat", "train/dog", "test/cat", "test/dog")

    def read(content=CLEAN, name="table.csv", **options):
        path = storage.root / name
        if content is not None:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return Manifest("manifest", storage, root=str(path), **options)

    return read


def summarize_source(source):
    parts = [source.read(part) for part in ("train", "test")]
    return [(part.fingerprint, part.classes, list(part.files), part.groups.tolist()) for part in parts]


def test_a_manifest_gives_the_images_of_the_equivalent_directories(read_manifest, make_folder_source):
    source, expected = read_manifest(), make_folder_source()
    for part in ("train", "test"):
        assert source.read(part).fingerprint == expected.read(part).fingerprint
        assert list(source.read(part).files) == list(expected.read(part).files)
    assert source.read("test").files[2] == "test/dog/0.png"
    assert source.read("test").groups.tolist() == [3, 4, 4, 5]


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN.replace(",", ";").replace("/", "\\").replace("\n", "\r\n;;;\r\n\r\n"),
        CLEAN.replace("path,label,split,group", "File Name, LABEL ,Split,Group ID"),
        "Exported images\n\n" + CLEAN.replace(",", "\t"),
        CLEAN.replace(",train,", ", Training ,").replace(",test,", ",VAL,").replace("g,test,p5", "g,test,P5"),
        "\n".join([CLEAN.splitlines()[0], *reversed(CLEAN.splitlines()[1:])]),
        CLEAN.replace("\ntest/", "\n./test/") + CLEAN.splitlines()[1],
    ],
)
def test_spreadsheet_variants_give_the_clean_result(read_manifest, content):
    assert summarize_source(read_manifest(content)) == summarize_source(read_manifest())


def test_parquet_absolute_paths_and_named_columns(read_manifest, tmp_path, monkeypatch):
    expected, table = summarize_source(read_manifest()), pd.read_csv(tmp_path / "table.csv")
    table["path"] = f"{tmp_path}/" + table.path.str.removesuffix(".png")
    table.set_axis(["scan", "dx", "fold", "patient"], axis=1).assign(label=0).to_parquet(
        tmp_path / "t.parquet"
    )
    columns = {"path_column": "scan", "label_column": "dx", "split_column": "fold", "group_column": "Patient"}
    assert summarize_source(read_manifest(None, "t.parquet", path_suffix=".png", **columns)) == expected
    table.assign(label=[1, 2, np.nan, 1, 1, 1, 1, 1]).to_parquet(tmp_path / "t.parquet")
    with pytest.raises(UserError, match="Row 3 has no label"):
        read_manifest(None, "t.parquet", path_suffix=".png")
    with pytest.raises(UserError, match="not a Parquet file"):
        read_manifest(CLEAN, "t.parquet")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(UserError, match=r"pip install '.\[parquet\]'"):
        read_manifest(None, "t.parquet")


def test_numeric_labels_and_an_image_directory(read_manifest):
    source = read_manifest("file;class\ncat/0.png;10,0\ncat/1.png;2\ndog/0.png;2.0", image_directory="test")
    images = source.read("train")
    assert images.classes == ["2", "10"] and images.groups is None and not source.has("test")
    assert dict(zip(images.files, images.labels, strict=True))["test/cat/0.png"] == 1


def test_an_unlabelled_test_split_is_ignored_and_an_ood_set_needs_no_labels(read_manifest):
    source = read_manifest(CLEAN.replace("cat,test", ",test").replace("dog,test", ",test"))
    assert not source.has("test") and source.is_training_only
    assert len(read_manifest("path\ntest/cat/0.png\n", role="ood").read("train").labels) == 1


def test_a_path_in_another_unicode_normal_form(read_manifest, write_tree):
    write_tree("caf\u00e9")
    assert read_manifest("path,label\ncafe\u0301/0.png,a").read("train").files == ["caf\u00e9/0.png"]


def test_an_unused_patient_column_gives_a_warning(read_manifest, caplog):
    read_manifest(CLEAN.replace("group", "Patient ID"))
    assert "'Patient ID' in one split, set dataset.group_column" in caplog.text


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CLEAN.replace("dog/1", "dog/9"), {}, "Line 5 has the path 'train/dog/9.png', but there is no file"),
        (CLEAN.replace("train/dog/1", "C:\\dog\\1"), {}, "Line 5 .* absolute Windows paths"),
        (CLEAN.replace(".png", ""), {}, "Line 2 .*dataset.path_suffix"),
        (CLEAN.replace("train/dog/1.png", ""), {}, "Line 5 has no path"),
        (CLEAN.replace("dog,train,p3", "NA,train,p3"), {}, "Line 5 has no label"),
        (CLEAN.replace("dog,test,p6", ",test,p6"), {}, "Line 9 has no label"),
        (CLEAN.replace("p3", ""), {}, "Line 5 has no group"),
        (CLEAN.replace("train,p3", "holdout,p3"), {}, "Line 5 has the split 'holdout'"),
        (CLEAN.replace("dog/1.png,dog,train", "cat/1.png,dog,train"), {}, "Line 5 gives .* than line 3"),
        (CLEAN.replace("p6", "p1"), {}, "group 'p1' has images in both the train and the test split"),
        (CLEAN.replace("dog,test", "fox,test"), {}, "lacks the class 'fox'"),
        (CLEAN.replace("label", "dx"), {}, "Set dataset.label_column to one of: path, dx"),
        (CLEAN.replace("group", "Label"), {}, "2 columns named 'label'"),
        (CLEAN.replace("path", "scan"), {}, "set dataset.path_column"),
        (CLEAN, {"group_column": "patient"}, "no column 'patient'"),
        (CLEAN.encode("utf-16"), {}, "not UTF-8"),
        ("path,label\n", {}, "has no images"),
        (None, {}, "there is no file"),
    ],
)
def test_invalid_manifests_name_the_cause(read_manifest, content, options, message):
    with pytest.raises(UserError, match=message):
        read_manifest(content, **options)
