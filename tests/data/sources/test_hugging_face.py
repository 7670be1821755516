import socket
import sys

import datasets
import numpy as np
import pytest
from PIL import Image

from uq_bench.core.errors import UserError
from uq_bench.data.sources.hugging_face import HuggingFaceDataset

PIXELS = np.random.default_rng(0).integers(256, size=(4, 6, 6, 3), dtype=np.uint8)


def create_dataset(labels=(0, 1, 1, 0), pixels=PIXELS):
    features = {"photo": datasets.Image(), "bird": datasets.ClassLabel(names=["wren", "robin"])}
    columns = {"photo": list(map(Image.fromarray, pixels)), "bird": list(labels)}
    return datasets.Dataset.from_dict(columns, datasets.Features(features))


@pytest.fixture
def read_dataset(storage, tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    for owner, name in ((socket.socket, "connect"), (socket, "getaddrinfo")):
        monkeypatch.setattr(owner, name, lambda *_: pytest.fail("A local dataset used the network."))
    return lambda root=tmp_path / "birds", **options: HuggingFaceDataset(
        "hf", storage, root=str(root), **options
    )


def test_a_saved_dataset_keeps_its_class_order_and_skips_an_unlabelled_test_split(read_dataset, tmp_path):
    splits = {
        "train": create_dataset(),
        "validation": create_dataset(pixels=255 - PIXELS),
        "test": create_dataset([-1] * 4),
    }
    datasets.DatasetDict(splits).save_to_disk(tmp_path / "birds")
    source = read_dataset()
    images = source.read("test")
    assert images.classes == ["wren", "robin"] and images.labels.tolist() == [0, 1, 1, 0]
    assert np.array_equal(images.pixels, 255 - PIXELS) and not source.has("val")
    assert np.array_equal(read_dataset(splits={"test": "train"}).read("test").pixels, PIXELS)
    with pytest.raises(UserError, match="It has the splits train, validation, test"):
        read_dataset(splits={"test": "holdout"})


def test_parquet_files_with_groups(read_dataset, tmp_path):
    (tmp_path / "birds/data").mkdir(parents=True)
    dataset = create_dataset().add_column("nest", [7, 7, 3, 3])
    dataset.to_parquet(tmp_path / "birds/data/train-00000-of-00001.parquet")
    source = read_dataset(group_column="nest")
    images = source.read("train")
    assert np.array_equal(images.pixels, PIXELS) and images.groups.tolist() == [1, 1, 0, 0]
    assert source.is_training_only and images.files is None


def test_image_directories_give_file_names(read_dataset, write_tree, make_folder_source):
    write_tree("birds/train/robin", "birds/train/wren", "birds/test/robin", "birds/test/wren")
    expected = make_folder_source().read("test")
    images = read_dataset().read("test")
    assert images.fingerprint == expected.fingerprint and images.files[3] == "test/wren/1.png"


def test_a_loading_script_is_not_run(read_dataset, tmp_path):
    (tmp_path / "birds").mkdir()
    (tmp_path / "birds/birds.py").write_text(f"open({str(tmp_path / 'marker')!r}, 'w')")
    with pytest.raises(UserError, match="scripts are no longer supported"):
        read_dataset()
    assert not (tmp_path / "marker").exists()


def test_invalid_datasets_name_the_cause(read_dataset, tmp_path, monkeypatch):
    create_dataset([0, 1, -1, 0]).save_to_disk(tmp_path / "birds")
    with pytest.raises(UserError, match="no label for row 2"):
        read_dataset()
    with pytest.raises(UserError, match="a column of the type Image"):
        read_dataset(image_column="bird")
    with pytest.raises(UserError, match="name on the Hugging Face Hub, with download=false"):
        read_dataset("owner/birds")
    monkeypatch.setitem(sys.modules, "datasets", None)
    with pytest.raises(UserError, match=r"pip install '.\[datasets\]'"):
        read_dataset()
