"""Manifests, NPZ files, Hugging Face datasets and data modules, through the command line."""

from pathlib import Path
from zipfile import ZipFile

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
from lightning import LightningDataModule
from PIL import Image

from uq_bench.report.sections import build_sections

MANIFEST = ("dataset=manifest", "dataset.root=own.csv", "backbone=mlp")
IMPORTED = (
    "backbone=mlp",
    "backbone.hidden=[]",
    "backbone.weights=w.pt",
    "backbone.mean=0",
    "backbone.std=1",
)


def create_arrays(count, seed, class_count=2):
    """The class is the index of the bright pixel."""
    labels = np.arange(count) % class_count
    noise = np.random.default_rng(seed).integers(50, size=(count, 16))
    return np.uint8(noise + 200 * (np.arange(16) == labels[:, None])).reshape(-1, 4, 4), labels


def write_manifest(name, pixels, labels, **columns):
    paths = [f"{name}/{label}/{index}.png" for index, label in enumerate(labels)]
    for path, image in zip(paths, pixels, strict=True):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    table = pd.DataFrame({"path": paths, "label": labels, **columns})
    table.to_csv(f"{name}.csv", index=False)
    return table.set_index("path")


def write_hf_dataset(name, pixels, labels):
    columns = {"image": list(map(Image.fromarray, pixels)), "label": labels}
    datasets.Dataset.from_dict(columns).save_to_disk(name)


def write_npz(name, pixels, labels):
    np.savez(f"{name}.npz", images=pixels, labels=labels)


class BrightPixels(LightningDataModule):
    def __init__(self, count):
        super().__init__()
        self.count = count

    def train_dataloader(self):
        return [create_arrays(self.count, 0)]


def test_every_format_as_an_ood_and_a_shifted_set_with_file_and_group_columns(cli, monkeypatch):
    monkeypatch.setattr("uq_bench.report.sections.build_sections", build_sections)  # undoes `no_figures`
    own = write_manifest("own", *create_arrays(200, 0), patient=np.arange(200) // 5)
    write_manifest("table", *create_arrays(30, 1, class_count=3), patient=np.arange(30) // 3)
    write_npz("arrays", *create_arrays(12, 2))
    write_hf_dataset("saved", *create_arrays(14, 3))
    [run, _] = cli(
        "-m",
        "method=vanilla,temperature",
        *MANIFEST,
        "dataset.group_column=patient",
        "recipe.epochs=30",
        "suite.ood=[table.csv,arrays.npz,saved]",
        "suite.shifted=[table.csv,arrays.npz,hf:saved]",
        "suite.rotations=[90]",
        "suite.shift_size=25",
    )
    assert {split.name: split.n for split in run.splits} == {
        **{"test": 50, "ood/table": 30, "ood/arrays": 12, "ood/saved": 14, "rotated": 25},
        **{"shifted/table": 20, "shifted/arrays": 12, "shifted/saved": 14},
    }
    assert "10 of 30 images of shifted/table are not scored" in " ".join(run.notes)
    accuracies = cli.read_results().query("metric == 'accuracy' and split != 'rotated'").value
    assert len(accuracies) == 8 and accuracies.min() > 0.9
    assert "Shifted sets" in (cli.output_directory / "report/index.html").read_text()

    path = cli.output_directory / "0_manifest_vanilla/predictions.npz"
    with np.load(path) as saved:
        for index in (0, 4):
            rows = own.loc[saved[f"{index}/file"]]
            assert rows.label.tolist() == saved[f"{index}/label"].tolist()
            assert rows.patient.nunique() == len(set(zip(rows.patient, saved[f"{index}/group"], strict=True)))
        assert set(np.unique_counts(saved["0/group"]).counts) == {5}
        assert len(set(saved["1/file"])) == 30 and len(set(saved["5/group"])) == 10 and "2/file" not in saved
    with ZipFile(path) as archive:
        assert archive.getinfo("0/file.npy").compress_size < archive.getinfo("0/file.npy").file_size / 5


def test_a_shifted_directory_is_matched_by_class_name_and_loses_the_training_images(cli):
    pixels, labels = create_arrays(40, 0)
    write_manifest("own", pixels, labels, split=["train"] * 30 + ["test"] * 10)
    write_manifest("other", pixels[26:], labels[26:])
    [run] = cli(*MANIFEST, "dataset.classes=[1,0]", "suite.ood=[]", "suite.shifted=[other]")
    assert "4 of 14 images of shifted/other are identical" in " ".join(run.notes)
    with np.load(cli.output_directory / "predictions.npz") as saved:
        assert [1 - int(name[0]) for name in saved["1/file"]] == saved["1/label"].tolist()


def test_the_same_images_give_the_same_results_from_arrays_a_saved_dataset_and_a_data_module(cli):
    write_npz("arrays", *create_arrays(80, 0))
    write_hf_dataset("saved", *create_arrays(80, 0))
    module = (f"dataset.module._target_={__name__}.BrightPixels", "+dataset.module.count=80")
    runs = [
        cli(*arguments, "backbone=mlp")[0]
        for arguments in (
            ("dataset=npz", "dataset.root=arrays.npz"),
            ("dataset=hf", "dataset.root=saved"),
            ("dataset=datamodule", *module),
        )
    ]
    assert runs[0].results == runs[1].results == runs[2].results and len(cli.list_entries("network")) == 1


@pytest.mark.parametrize(
    ("dataset", "root", "write"),
    [("manifest", "own.csv", write_manifest), ("npz", "own.npz", write_npz), ("hf", "own", write_hf_dataset)],
)
def test_imported_weights_are_checked_on_every_source(get_error_message, cli, dataset, root, write):
    write("own", *create_arrays(440, 0, class_count=11))
    torch.save({"fc.weight": torch.eye(16)[:11], "fc.bias": torch.zeros(11)}, "w.pt")
    arguments = (f"dataset={dataset}", f"dataset.root={root}", *IMPORTED)
    assert "their order is ambiguous" in get_error_message(*arguments)
    assert "dataset.resize_mode" in get_error_message(
        *arguments, "backbone.class_order=[1,2,3,4,5,6,7,8,9,10,0]"
    )
    cli(*arguments, "backbone.class_order=natural")
    assert cli.read_results().query("metric == 'accuracy'").value.item() == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("dataset=manifest",), "needs dataset.root"),
        (("dataset=npz", "dataset.root=own.csv"), "not an NPZ file"),
        (("dataset=hf",), "needs dataset.root"),
        (("dataset=datamodule",), "needs dataset.module._target_"),
        (MANIFEST, "differ only in letter case"),
        (("dataset=npz", "dataset.root=train.npz", *IMPORTED), "may have trained on"),
        (("dataset=npz", "dataset.root=deep.npz", *IMPORTED), "Set dataset.pixel_range"),
        (("suite.ood=[absent.csv]",), "There is no file absent.csv"),
        (("suite.shifted=[absent]",), "'absent' is no dataset"),
        (("suite.shifted=[digits]",), "the dataset itself"),
        (("suite.shifted=[own.csv]",), "Give them the same names"),
        (("suite.shifted=[own.csv,own]",), "both be called 'own'"),
        (("dataset=npz", "dataset.root=train.npz", "suite.ood=[train.npz]"), "own images"),
    ],
)
def test_invalid_sources_are_rejected_before_training(get_error_message, arguments, message):
    pixels, labels = create_arrays(20, 0)
    write_manifest("own", pixels[:2], ["cat", "Cat"])
    np.savez("train.npz", train_images=pixels, train_labels=labels)
    write_npz("deep", 16 * pixels.astype(np.uint16), labels)
    torch.save({"fc.weight": torch.eye(16)[:2], "fc.bias": torch.zeros(2)}, "w.pt")
    assert message in get_error_message(*arguments)
