"""Training schemes through the pipeline: continued networks, resuming and concurrency."""

import numpy as np
import pytest
from torch import nn

import uq_bench
from tests.pipeline.test_groups import CONCURRENT, group_sizes, read_networks  # noqa: F401
from tests.test_docs import extension_files  # noqa: F401
from uq_bench.config.sweep import SweepSpec
from uq_bench.pipeline.plan import describe_plan
from uq_bench.training import module

pytestmark = pytest.mark.usefixtures("no_figures")
METHODS = ("swag", "snapshot_ensemble", "sghmc", "batch_ensemble", "packed_ensemble", "mimo")
SMALL_RUN = ("trainer.accelerator=cpu", "dataset.train_size=256", "dataset.test_size=50", "recipe.epochs=4")
SMALL_RESNET = ("backbone=resnet20", "backbone.blocks=[1,1]", "backbone.width=4", "dataset.padding=1")


def test_interrupted_concurrent_training_equals_separate_training(cli, monkeypatch, capsys, group_sizes):  # noqa: F811
    arguments = ("-m", f"method={','.join(METHODS)}", *SMALL_RUN, *SMALL_RESNET)
    arguments += ("method.samples=2", "method.training.epoch_factor=1")
    expected_runs = cli(*arguments)
    expected, cli.store_directory = read_networks(cli), cli.directory / "second store"
    group_sizes.clear()

    def interrupt_third_epoch(self, *_):
        if self.current_epoch == 2 and not any(self.progress._first_epochs.values()):
            raise KeyboardInterrupt

    monkeypatch.setattr(module, "MIN_CHECKPOINT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(module.TrainingModule, "on_train_batch_end", interrupt_third_epoch)
    for status in (130, 130, 0):  # in the six untrained networks, then in the continued one
        runs = cli(*arguments, CONCURRENT, status=status)
    assert group_sizes == [6, 6, 1, 1]
    assert capsys.readouterr().err.count("resuming after epoch 2") == len(expected) == 7
    np.testing.assert_equal(read_networks(cli), expected)
    assert [run.results for run in runs] == [run.results for run in expected_runs]


def test_swag_continues_from_the_stored_vanilla_network(cli, group_sizes):  # noqa: F811
    arguments = ("-m", "method=swag", "seed=0,1", "method.training.lr_factor=1e-9", "method.samples=2")
    plan = describe_plan(SweepSpec(cli.build_arguments(*arguments[1:], *SMALL_RUN), True).run_specs)
    assert plan.count("trains 2 networks") == 2
    run, _ = cli(*arguments, *SMALL_RUN, CONCURRENT)
    actual = uq_bench.load(min(cli.output_directory.glob("*_swag"))).method.network
    [vanilla] = cli(*SMALL_RUN)
    assert group_sizes == [2, 2] and vanilla.costs[0].reused
    assert vanilla.costs[0].key in [cost.key for cost in run.costs]
    expected = uq_bench.load(cli.output_directory).method.network
    for name, tensor in expected.state_dict().items():
        np.testing.assert_allclose(actual.state_dict()[name], tensor, atol=1e-6)


@pytest.mark.usefixtures("extension_files")
def test_the_documented_scheme_from_outside_the_package(cli):
    [run] = cli("--config-dir", "my_conf", "method=extra_epochs", *SMALL_RUN)
    assert "Weight samples averaged: 3" in run.notes and len(cli.list_entries("network")) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("method=swag method.training=null", "Set method.training"),
        ("+method.training={_target_:torch.nn.Identity}", "must be a TrainingScheme"),
        ("method=sghmc method.training.friction=0", "method.training.friction can't be 0"),
    ],
)
def test_an_invalid_scheme_is_refused_before_training(get_error_message, arguments, message):
    assert message in get_error_message(*arguments.split())


@pytest.mark.parametrize("method", METHODS)
def test_the_python_api_refuses_a_method_that_needs_training(method):
    with pytest.raises(uq_bench.UserError, match="only in a sweep"):
        uq_bench.fit(method, nn.Linear(2, 3))
