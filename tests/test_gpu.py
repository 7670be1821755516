"""Whole runs on CUDA devices."""

import numpy as np
import pytest
import torch

from uq_bench.store.entries import read_arrays
from uq_bench.training import runner

pytestmark = pytest.mark.gpu


def test_every_method_and_split_gives_on_a_gpu_what_it_gives_on_a_cpu(cli):
    cli.DEFAULT_OVERRIDES = ()
    arguments = ("experiment=smoke", "backbone=resnet20", "trainer.precision=32", "suite.ood=[photos,noise]")
    assert all("CPU" not in run.environment["device"] for run in cli(*arguments, "trainer.accelerator=cuda"))
    on_gpu = cli.read_results().query("metric == 'mmc'")
    (cli.store_directory / "network").rename(cli.directory / "network")
    cli.store_directory = cli.directory
    cli(*arguments, "trainer.accelerator=cpu")
    np.testing.assert_allclose(cli.read_results().query("metric == 'mmc'").value, on_gpu.value, atol=0.01)


@pytest.mark.parametrize(
    "arguments", ["objective=acet", "objective=oe objective.outliers=photos", "suite.ood=adversarial"]
)
def test_attacks_and_objectives_run_in_mixed_precision(cli, arguments):
    [run] = cli("trainer.accelerator=cuda", "backbone=lenet", "recipe.epochs=15", *arguments.split())
    assert run.results[0].value > 0.9


@pytest.mark.parametrize("arguments", ["trainer=ddp", "hydra/launcher=node"])
def test_several_gpus(cli, arguments):
    if torch.cuda.device_count() < 2:
        pytest.skip("there is one CUDA device")
    process = cli.start_process("-m", "seed=0,1", "recipe.batch_size=96", arguments)
    output = process.communicate()[0]
    assert process.returncode == 0 and all(run.results[0].value > 0.8 for run in cli.read_runs()), output


@pytest.mark.parametrize("arguments", ["method=fvvc", "method=mc_dropout recipe=laplace_paper"])
def test_captured_concurrent_and_eager_training_agree(cli, monkeypatch, capsys, arguments):
    def train(name, concurrent_count):
        cli.store_directory = cli.directory / name
        settings = ("trainer.accelerator=cuda", f"trainer.concurrent_networks={concurrent_count}")
        cli("-m", "seed=0,1,2", "trainer.precision=32", *arguments.split(), *settings)
        return [read_arrays(entry) for entry in cli.list_entries("network")]

    captured, concurrent = train("captured", 1), train("concurrent", 3)
    assert "without a CUDA graph" not in capsys.readouterr().err
    monkeypatch.setattr(runner, "WARMUP_STEP_COUNT", 10**9)
    for eager, *others in zip(train("eager", 1), captured, concurrent, strict=True):
        for arrays in others:
            for name, expected in eager.items():
                np.testing.assert_allclose(arrays[name], expected, atol=1e-4, err_msg=name)


def test_compiled_blocks_train(cli, capsys):
    [run] = cli("trainer.accelerator=cuda", "trainer.compile=true", "backbone=resnet20", "recipe.epochs=15")
    assert run.results[0].value > 0.9 and "without a CUDA graph" not in capsys.readouterr().err
