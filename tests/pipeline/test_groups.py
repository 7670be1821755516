import numpy as np
import pytest
import torch

from uq_bench.config.sweep import SweepSpec
from uq_bench.pipeline import groups, train
from uq_bench.pipeline.context import SweepContext
from uq_bench.pipeline.plan import find_missing_networks
from uq_bench.store.entries import read_arrays
from uq_bench.training.objectives.objective import Objective

CONCURRENT = "trainer.concurrent_networks=8"


def read_networks(cli):
    return {entry.name: read_arrays(entry) for entry in cli.list_entries("network")}


@pytest.fixture
def group_sizes(monkeypatch):
    """The number of networks in each call of `train_networks`."""
    sizes, train_networks = [], train.train_networks

    def record_size(jobs, hardware):
        sizes.append(len(jobs))
        train_networks(jobs, hardware)

    for module in (groups, train):
        monkeypatch.setattr(module, "train_networks", record_size)
    return sizes


@pytest.mark.parametrize(
    ("settings", "options", "expected_sizes"),
    [
        ("seed=range(3)", {}, [1, 1, 1]),
        ("seed=range(5) method=vanilla,llla,fvvc,lvvc", {"requests_gpus": True}, [7, 8]),
        ("seed=range(15)", {"requests_gpus": True, "worker_count": 4}, [3, 4, 4, 4]),
        ("seed=range(2)", {"requests_gpus": True, "worker_count": 4}, [1, 1]),
        ("seed=range(4) recipe.batch_size=20000", {"requests_gpus": True}, [2, 2]),
        (f"seed=0,1 trainer.precision=32,bf16 {CONCURRENT}", {}, [2, 2]),
        (f"seed=0,1 trainer=ddp {CONCURRENT}", {}, [1, 1]),
        (f"seed=0,1 +method.callbacks=[{{_target_:lightning.Callback}}] {CONCURRENT}", {}, [1, 1]),
    ],
)
def test_group_sizes(cli, settings, options, expected_sizes):
    arguments = cli.build_arguments("trainer.accelerator=cpu", *settings.split())
    sweep = SweepContext()
    networks = find_missing_networks(SweepSpec(arguments, multirun=True).run_specs, sweep)
    result = groups.group_networks(networks, sweep, **options)
    assert [len(group) for group in result] == expected_sizes
    assert sorted(id(spec) for group in result for spec, _ in group) == sorted(id(s) for s, _ in networks)


def test_concurrent_networks_equal_networks_trained_alone(cli, group_sizes):
    settings = ("-m", "method=mc_dropout,lvvc", "recipe.epochs=2,3", "recipe.batch_size=64,128")
    settings += ("trainer.accelerator=cpu", "dataset.padding=1", "method.samples=2")
    expected_costs = [run.costs[0].images for run in cli(*settings)]
    expected, cli.store_directory = read_networks(cli), cli.directory / "second store"
    runs = cli(*settings, CONCURRENT)
    assert group_sizes == [1] * 8 + [8]
    np.testing.assert_equal(read_networks(cli), expected)
    assert [run.costs[0].images for run in runs] == expected_costs


def test_a_diverging_network_leaves_the_others_intact(cli):
    settings = ("-m", "seed=0,1", "recipe.max_gradient_norm=null", "trainer.accelerator=cpu")
    cli(*settings, "recipe.lr=0.1")
    expected, cli.store_directory = read_networks(cli), cli.directory / "second store"
    runs = cli(*settings, "recipe.lr=1e9,0.1", CONCURRENT, status=1)
    assert sorted("diverged" in (run.error or "") for run in runs) == [False, False, True, True]
    np.testing.assert_equal(read_networks(cli), expected)


def test_an_exception_in_one_network_fails_only_its_runs(cli, monkeypatch):
    def compute_loss(self, output, targets, context):
        assert len(targets) != 64, "planted fault"
        return original(self, output, targets, context)

    original = Objective.compute_loss
    monkeypatch.setattr(Objective, "compute_loss", compute_loss)
    failed, finished = cli("-m", "recipe.batch_size=64,128", CONCURRENT, status=1)
    assert "planted fault" in failed.error and finished.results


def test_a_group_is_halved_until_it_fits_in_memory(cli, monkeypatch, group_sizes):
    def train_at_most_two(jobs, hardware):
        if len(jobs) > 2:
            raise torch.OutOfMemoryError
        train_networks(jobs, hardware)

    train_networks = groups.train_networks
    monkeypatch.setattr(groups, "train_networks", train_at_most_two)
    cli("method=ensemble", "method.members=7", CONCURRENT)
    assert group_sizes == [1, 2, 2, 2] and len(cli.list_entries("network")) == 7


def test_one_network_that_does_not_fit_names_the_batch_size(cli, monkeypatch):
    def raise_out_of_memory(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(Objective, "compute_loss", raise_out_of_memory)
    for run in cli("-m", "seed=0,1", CONCURRENT, status=1):
        assert "recipe.batch_size=128" in run.error and "Traceback" not in run.error
