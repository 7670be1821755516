import shlex
import sys

import numpy as np
import pandas as pd
import pytest
import torch

import uq_bench
from uq_bench.cli import main
from uq_bench.config.sweep import SweepSpec
from uq_bench.core.errors import UserError
from uq_bench.methods.batch import Batches
from uq_bench.pipeline.context import RunContext

pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.fixture
def run_search(cli):
    def run_command(*arguments, status=0):
        assert main(["search", *cli.build_arguments("dataset.train_size=200", *arguments)]) == status
        return None if status == 2 else pd.read_csv(cli.output_directory / "trials.csv")

    return run_command


def test_best_trial_has_the_lowest_validation_nll_and_its_command_reuses_the_store(cli, run_search, capsys):
    trials = run_search("recipe.lr=tag(log,interval(1e-4,0.1))", "seed=0,1", "--trials", "2")
    command = capsys.readouterr().out.splitlines()[-1]
    assert trials["recipe.lr"].between(1e-4, 0.1).all() and trials["val/nll"].nunique() == 2
    assert command == trials.command[trials["val/nll"].idxmin()]

    arguments = [*shlex.split(command)[1:], f"hydra.sweep.dir={cli.directory / 'best'}"]
    assert main(arguments) == 0 and len(cli.list_entries("network")) == 4
    run_specs = SweepSpec([word for word in arguments if word != "-m"], True).run_specs
    split = RunContext(run_specs[0]).data.task.split_validation()[1]
    images, labels = torch.cat(list(split.iterate_batches("cpu"))), torch.tensor(split.labels)
    losses = [
        torch.nn.functional.nll_loss(uq_bench.load(run.directory)(images).log_probs, labels)
        for run in run_specs
    ]
    assert trials["val/nll"].min() == pytest.approx(np.mean(losses), rel=1e-4)

    extended = run_search("recipe.lr=tag(log,interval(1e-4,0.1))", "seed=0,1", "--trials", "3")
    assert extended[:2].equals(trials) and len(cli.list_entries("network")) == 6


def test_methods_are_scored_on_images_disjoint_from_tuning_and_never_on_test(run_search, monkeypatch):
    rows_by_split, initialise = {}, Batches.__init__

    def record_split(self, split, *arguments):
        rows_by_split.setdefault(split.name, set()).update(getattr(split, "rows", ()))
        initialise(self, split, *arguments)

    monkeypatch.setattr(Batches, "__init__", record_split)
    trials = run_search("method=temperature,llla", "method.link=mc,probit", "--trials", "5")
    assert set(trials.method) == {"temperature", "llla"} and trials["val/nll"].notna().all()
    assert (trials.command.str.contains("method.link") == (trials.method == "llla")).all()
    assert "test" not in rows_by_split and rows_by_split["val"].isdisjoint(rows_by_split["calibration"])


def test_accuracy_is_maximised_over_an_integer_range(run_search, capsys):
    trials = run_search("recipe.epochs=range(1,8,3)", "--metric", "val/accuracy", "--trials", "4")
    assert set(trials["recipe.epochs"]) <= {1, 4, 7} and trials["val/accuracy"].nunique() > 1
    assert capsys.readouterr().out.splitlines()[-1] == trials.command[trials["val/accuracy"].idxmax()]


def test_failed_trials_are_recorded(run_search, monkeypatch):
    def raise_error(_):
        raise UserError("diverged")

    monkeypatch.setattr("uq_bench.launch.search.compute_validation_metrics", raise_error)
    assert (
        run_search("recipe.lr=0.1,0.2", "--trials", "2", status=1).error.tolist() == ["Failed: diverged"] * 2
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("recipe.lr=0.1,0.2 --metric test/nll", "never optimises a test"),
        ("recipe.lr=0.1,0.2 --metric ood/noise/auroc", "never optimises a test"),
        ("recipe.lr=0.1,0.2 --trials 0", "at least 1"),
        ("seed=0,1", "No setting has several values"),
        ("recipe.lrr=0.1,0.2", "Did you mean 'lr'"),
        ("recipe.momentum=interval(0.5,1.5)", "recipe.momentum can't be 1.5"),
        ("recipe.lr=interval(0.5,0.1)", "is empty"),
        ("recipe.weight_decay=tag(log,interval(0,1))", "above 0"),
        ("suite=test,ood", "cannot be searched"),
        ("dataset.val_size=100,200", "change the validation images"),
        ("recipe.lr=0.1,0.2 dataset.val_size=0", "dataset.val_size to 20"),
        ("recipe.lr=0.1,0.2 experiment=demo", "sweeps settings other than seed"),
        ("recipe.lr=0.1,0.2 hydra/launcher=node", "in sequence"),
    ],
)
def test_invalid_search_is_rejected_before_training(cli, run_search, capsys, arguments, message):
    run_search(*arguments.split(), status=2)
    assert message in capsys.readouterr().err and not cli.list_entries("network")


def test_missing_extra_gives_install_command(run_search, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "optuna", None)
    run_search("recipe.lr=0.1,0.2", status=2)
    assert "pip install '.[search]'" in capsys.readouterr().err
