"""Files that an earlier release wrote must still open. See fixtures/make_*.py."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

import uq_bench
from uq_bench.cli import main
from uq_bench.records.run import RunRecord, SweepRecord
from uq_bench.store.entries import read_arrays
from uq_bench.store.store import Store

PREDICTOR_FIXTURES = Path(__file__).parent / "fixtures" / "format_1_predictors"
ARGUMENTS = json.loads((PREDICTOR_FIXTURES / "arguments.json").read_text())
EXPECTED = dict(np.load(PREDICTOR_FIXTURES / "expected.npz"))


@pytest.fixture(params=sorted(Path(__file__).parent.glob("fixtures/format_?")), ids=lambda path: path.name)
def fixture_directory(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "old")


@pytest.fixture
def expected(fixture_directory):
    with np.load(fixture_directory / "expected.npz") as file:
        return dict(file)


@pytest.mark.parametrize("name", ["0_digits_llla", "1_digits_lvvc"])
def test_a_run_and_its_predictor(fixture_directory, expected, name):
    directory = fixture_directory / "sweep" / name
    run, predictor = RunRecord.read(directory), uq_bench.load(directory)
    assert predictor.classes == run.classes and predictor.notes() == run.notes
    actual = predictor(expected["images"])
    with np.load(directory / "predictions.npz") as stored:
        assert_allclose(actual.log_probs, stored["0/log_probs"], atol=1e-4)
        assert actual.sets["lac"].sum(1).tolist() == stored["0/set_size-lac"].tolist()
        for score in ("relative_mahalanobis", "knn", "vim"):
            assert_allclose(actual.scores[score], stored[f"0/score-{score}"], atol=1e-3, rtol=1e-3)
        [nll] = (record.value for record in run.results if record.metric == "nll")
        assert uq_bench.metrics.nll(actual.probs, stored["0/label"]) == pytest.approx(nll, abs=1e-4)


def test_the_predictor_of_a_users_model(fixture_directory, expected):
    model = nn.Sequential(nn.Conv2d(1, 2, 4, 4), nn.ReLU(), nn.Flatten(), nn.Linear(8, 10))
    predictor = uq_bench.load(fixture_directory / "own_model", model=model)
    assert_allclose(predictor(torch.tensor(expected["images"])).probs, expected["own_model"], atol=1e-5)


def test_a_sweep(fixture_directory):
    assert [run_id.method for run_id in SweepRecord.read(fixture_directory / "sweep").cells.values()] == [
        "llla",
        "lvvc",
    ]
    assert main(["report", str(fixture_directory / "sweep"), "--out", str(fixture_directory / "report")]) == 0
    stored, rebuilt = (pd.read_csv(fixture_directory / name / "results.csv") for name in ("sweep", "report"))
    # The variant names each departure from today's defaults.
    stored["variant"] = stored.method.map({"llla": "method.prior_precision=val_nll"})
    pd.testing.assert_frame_equal(stored, rebuilt)


def test_a_store(fixture_directory, capsys):
    [cost] = (
        record
        for record in RunRecord.read(fixture_directory / "sweep/0_digits_llla").costs
        if record.stage == "network"
    )
    entry, manifest = Store(fixture_directory / "store").find_entry(fixture_directory / "store" / cost.key)
    assert manifest.cost == cost
    head = uq_bench.load(fixture_directory / "sweep/0_digits_llla").method.network.head
    assert_allclose(read_arrays(entry)["weight-head.weight"], head.weight.detach())
    assert main(["store", "list", str(fixture_directory / "store")]) == 0
    assert capsys.readouterr().out.count("Mlp on digits, seed 0; trained") == 2


@pytest.mark.parametrize("name", ARGUMENTS["methods"])
def test_a_saved_predictor_of_each_method_predicts_as_it_did(name):
    predictor = uq_bench.load(PREDICTOR_FIXTURES / "predictors" / name)
    # These two draw their weights from the same posterior as they did, but with rotated noise.
    tolerance = {"kfla": 0.1, "llla_mc": 0.1}.get(name, 1e-5)
    assert_allclose(predictor(EXPECTED["images"]).probs, EXPECTED[name], atol=tolerance)


@pytest.fixture
def run_on_old_store(cli, no_figures):
    """Run with `store.ignore_code=true` on a copy of the store that was written under Python 3.13."""
    shutil.copytree(PREDICTOR_FIXTURES / "store", cli.store_directory)
    cli.DEFAULT_OVERRIDES = ()
    return lambda settings: cli(*ARGUMENTS["common"], *settings, "store.ignore_code=true")[0]


@pytest.mark.parametrize("name", ["vanilla", "ensemble", "mc_dropout", "ll_dropout", "fvvc"])
def test_a_finished_network_is_reused(cli, run_on_old_store, name):
    run = run_on_old_store(ARGUMENTS["methods"][name])
    assert {cost.reused for cost in run.costs if cost.stage == "network"} == {True}
    assert_allclose(uq_bench.load(cli.output_directory)(EXPECTED["images"]).probs, EXPECTED[name], atol=1e-5)


@pytest.mark.parametrize("name", ARGUMENTS["interrupted"])
def test_a_half_trained_network_resumes_from_its_checkpoint(cli, run_on_old_store, name):
    run = run_on_old_store(ARGUMENTS["interrupted"][name])
    assert (
        "after epoch 15" in (cli.output_directory / "run.log").read_text()
        and len(run.curves[0]["loss"]) == 30
    )
    actual = uq_bench.load(cli.output_directory)(EXPECTED["images"]).probs
    assert_allclose(actual, EXPECTED[f"finished_{name}"], atol=1e-4)
