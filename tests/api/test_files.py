import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.special import entr

from uq_bench.cli import main

CLASSES = {"=1+1": (200, 30, 30), "grün, hell": (30, 200, 30), "plain": (30, 30, 200)}


def test_predict_matches_run_and_escapes_formulas(cli, capsys, tmp_path):
    rng = np.random.default_rng(0)
    for split, count in {"train": 30, "test": 3}.items():
        for name, colour in CLASSES.items():
            (directory := tmp_path / "pets" / split / name).mkdir(parents=True)
            for index in range(count):
                pixels = colour + rng.integers(-30, 30, (10 + index, 14, 3))
                Image.fromarray(pixels.astype(np.uint8)).save(directory / f"{index}.png")
    data = ("dataset=folder", "dataset.root=pets", "dataset.size=8", "backbone=mlp", "dataset.val_size=30")
    cli(
        *data,
        "method=llla",
        "scores.names=energy",
        "conformal.names=lac",
        "abstain.max_risk=0.3",
        "abstain.false_alarm_rate=0.4",
    )
    (tmp_path / "pets/test/plain/0.png").rename("@last.png")
    (tmp_path / "pets/test/.DS_Store").touch()

    capsys.readouterr()
    assert main(["predict", str(cli.output_directory), "pets/test", "@last.png"]) == 0
    text = capsys.readouterr().out
    table = pd.read_csv(io.StringIO(text))
    assert list(table) == [
        "file",
        "class",
        "confidence",
        "uncertainty",
        "energy",
        "set/lac",
        "abstain",
        "is_ood",
    ]
    assert table["class"].tolist() == ["'=1+1"] * 3 + ["grün, hell"] * 3 + ["plain"] * 3
    assert table.file.iloc[-1] == "'@last.png" and set(table["set/lac"].dropna()) <= set(table["class"])
    with np.load(cli.output_directory / "predictions.npz") as run:
        probs = np.exp(run["0/log_probs"][[0, 1, 2, 3, 4, 5, 7, 8, 6]])
        for name in ("abstain", "is_ood"):
            assert table[name].tolist() == run[f"0/{name}"][[0, 1, 2, 3, 4, 5, 7, 8, 6]].tolist()
    assert table.confidence.tolist() == pytest.approx(probs.max(1), abs=1e-5)
    assert table.uncertainty.tolist() == pytest.approx(entr(probs).sum(1), abs=1e-5)

    assert (
        main(
            [
                "predict",
                str(cli.output_directory / "predictor"),
                "pets/test",
                "@last.png",
                "--out",
                "new/a.csv",
            ]
        )
        == 0
    )
    assert (tmp_path / "new/a.csv").read_bytes().decode() == text

    (tmp_path / "empty").mkdir()
    (tmp_path / "cut.png").touch()
    errors = {
        "gone": "no file or directory",
        "empty": "no images",
        "cut.png": "Cannot read cut.png",
        "--device=gpu": "--device gpu",
    }
    for argument, message in errors.items():
        assert main(["predict", str(cli.output_directory), "@last.png", argument]) == 2
        output = capsys.readouterr()
        assert message in output.err and not output.out
