import numpy as np
import pytest
from lightning.fabric.plugins.environments.lightning import find_free_network_port

from uq_bench.store.entries import read_arrays

pytestmark = pytest.mark.usefixtures("no_figures")

CPU_ARGUMENTS = ("trainer.accelerator=cpu", "trainer.precision=32")
FAILING_HEAD = """
import os
from uq_bench.core.errors import UserError
from uq_bench.networks.heads.linear import LinearHead

class FailingHead(LinearHead):
    def __init__(self, feature_count, class_count):
        if os.environ.get("RANK") == "1":
            raise UserError("invalid input on rank 1")
        super().__init__(feature_count, class_count)
"""


def test_two_rank_sweep_handles_cached_failing_and_new_runs(cli):
    ddp = ("-m", "trainer=ddp", *CPU_ARGUMENTS, "recipe.max_gradient_norm=null", "dataset.test_size=101")
    stored, _, failing, new = (
        *cli(*ddp, "method=vanilla,llla"),
        *cli(*ddp, "recipe.lr=1e9,0.1,0.05", status=1)[::2],
    )
    assert cli.read_runs()[1].results == stored.results
    assert [cost.reused for run in cli.read_runs() for cost in run.costs if cost.stage == "network"] == [
        True,
        False,
    ]
    assert "diverged" in failing.error
    assert len(cli.list_entries("network")) == 2
    [single_process_run] = cli(*ddp, "trainer=default", "recipe.lr=0.05")
    assert new.splits == single_process_run.splits and new.splits[0].n == 101
    assert new.results[1].value == pytest.approx(single_process_run.results[1].value, abs=1e-3)
    for name, values in single_process_run.curves[
        0
    ].items():  # 135 validation images are not divisible by two ranks
        assert new.curves[0][name] == pytest.approx(values, abs=1e-3)


def test_two_node_training_matches_single_process(cli):
    arguments = (*CPU_ARGUMENTS, "recipe.epochs=2", "dataset.train_size=128", "dataset.padding=1")
    [single_process_run] = cli(*arguments)
    [single_process_entry] = cli.list_entries("network")

    cli.store_directory = cli.directory / "shared store"
    environment = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(find_free_network_port())}
    nodes = [
        cli.start_process(*arguments, "trainer.num_nodes=2", NODE_RANK=rank, **environment) for rank in "10"
    ]
    for node in nodes:
        output = node.communicate(timeout=300)[0]
        assert node.returncode == 0, output

    [two_node_entry], [two_node_run] = cli.list_entries("network"), cli.read_runs()
    for name, values in read_arrays(single_process_entry).items():
        np.testing.assert_allclose(read_arrays(two_node_entry)[name], values, atol=1e-5, err_msg=name)
    assert two_node_run.splits == single_process_run.splits


def test_user_error_on_second_node_stops_both_nodes_and_is_recorded(cli):
    (cli.directory / "failing.py").write_text(FAILING_HEAD)
    arguments = (*CPU_ARGUMENTS, "trainer.num_nodes=2", "method.head._target_=failing.FailingHead")
    environment = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(find_free_network_port())}
    nodes = [
        cli.start_process(*arguments, NODE_RANK=rank, PYTHONPATH=str(cli.directory), **environment)
        for rank in "10"
    ]
    outputs = [node.communicate(timeout=300)[0] for node in nodes]
    assert [node.returncode for node in nodes] == [0, 1], outputs
    assert "Traceback" not in "".join(outputs)
    assert [run.error for run in cli.read_runs()] == ["invalid input on rank 1"]
