import io

import numpy as np
import pytest
import torch
from PIL import Image

from uq_bench.cli import main
from uq_bench.data.sources.source import LabelledImages
from uq_bench.data.splits import StoredSplit
from uq_bench.pipeline.examples import create_thumbnails, write_examples
from uq_bench.records.run import EXAMPLES_FILE, PREDICTIONS_FILE
from uq_bench.report.collect import collect_runs
from uq_bench.report.examples import build_galleries
from uq_bench.report.page import render_run_page


@pytest.mark.parametrize("error_indices", [[], [29, 17, 3]])
def test_thumbnails_are_those_of_the_selected_rows(error_indices, tmp_path):
    pixels = np.arange(30, dtype=np.uint8).repeat(16).reshape(30, 4, 4, 1)
    split = StoredSplit.from_images("test", LabelledImages(pixels, np.zeros(30, np.int64), ["a"]))
    write_examples(
        split, {"log_odds": np.arange(30.0), "rank": np.isin(np.arange(30), error_indices)}, tmp_path
    )
    arrays = np.load(tmp_path / EXAMPLES_FILE)
    for name, expected in [("error", error_indices), ("uncertain", list(range(12)))]:
        assert (
            arrays[f"{name}_indices"].tolist()
            == arrays[f"{name}_thumbnails"][:, 0, 0, 0].tolist()
            == expected
        )


def test_large_images_are_reduced_with_their_aspect_ratio():
    thumbnails = create_thumbnails(torch.full((2, 128, 256, 3), 200, dtype=torch.uint8))
    np.testing.assert_array_equal(thumbnails, np.full((2, 32, 64, 3), 200, np.uint8), strict=True)


def test_the_page_of_a_run_shows_its_examples(tmp_path):
    directory = tmp_path / "run"
    assert (
        main(["recipe.epochs=1", "suite=test", f"paths.store={tmp_path}/store", f"hydra.run.dir={directory}"])
        == 0
    )
    [run] = collect_runs([directory]).finished
    assert render_run_page(run).count('alt="Test image labelled') == 24

    arrays = dict(np.load(directory / PREDICTIONS_FILE))
    arrays["0/file"] = np.array([f"{index}.png" for index in range(len(arrays["0/label"]))])
    np.savez(directory / PREDICTIONS_FILE, **arrays)
    errors, uncertain = build_galleries(*collect_runs([directory]).finished)
    assert all(example.label != example.predicted for example in errors.examples)
    assert uncertain.examples[0].source == f"{arrays['0/log_odds'].argmin()}.png"
    assert Image.open(io.BytesIO(errors.examples[0].png)).size == (8, 8)
