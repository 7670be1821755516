"""Smoke tests of the uq_bench jobs, at small sizes on random pixels. No peer is installed."""

from contextlib import closing

import numpy as np
import pytest
from safetensors.torch import save_file

from benchmarks import inputs, wide
from benchmarks.__main__ import main
from benchmarks.rows import ROWS, SHARED_VARIANTS
from benchmarks.trial import measure_job
from benchmarks.workers import Side, Workers
from uq_bench.config.sweep import SweepSpec
from uq_bench.core.errors import UserError


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    directory, rng = tmp_path_factory.mktemp("inputs"), np.random.default_rng(0)
    shapes = dict.fromkeys(["cifar10-train", "cifar10-test", "cifar100-test"], (32, 32, 3))
    for name, shape in (shapes | dict.fromkeys(wide.INPUTS, (28, 28, 1))).items():
        pixels = rng.integers(256, size=(30, *shape), dtype=np.uint8)
        np.savez(directory / name, pixels=pixels, labels=np.arange(30) % 10)
    state = inputs.create_resnet().state_dict()
    save_file({name: tensor.contiguous() for name, tensor in state.items()}, directory / inputs.WEIGHTS_FILE)
    return directory


@pytest.mark.parametrize(
    "name", ["llla", "dla-fit", "four-methods", "scores", "train-tuned", "corrupt-32", "typo"]
)
def test_row_returns_all_compared_outputs(input_directory, name):
    row = ROWS[name]
    sizes = {key: 1 if key == "steps" else 10 for key in row.sizes}
    options = {"batch": 10} if "steps" in sizes else {}
    ours, *floor = (
        measure_job(
            f"benchmarks.jobs.{side.job}", str(input_directory), "cpu", sizes | options | side.options
        )
        for side in (row.ours, row.floor)
        if side
    )
    assert all(np.isfinite(ours.answer[key]).all() for key in row.tolerances)
    assert all(measurement.seconds["cpu"] and measurement.peak_bytes for measurement in (ours, *floor))


def test_each_variant_row_trains_its_own_method_or_objective(input_directory):
    losses = set()
    for variant in ["vanilla", *SHARED_VARIANTS]:
        options = {"steps": 3, "batch": 4, "variant": variant}
        answer = measure_job(
            "benchmarks.jobs.training_ours.time_training", str(input_directory), "cpu", options
        ).answer
        assert np.isfinite(answer["loss"])
        losses.add(answer["loss"])
    assert len(losses) == 1 + len(SHARED_VARIANTS)


@pytest.mark.parametrize("name", ["gpu-resnet20", "gpu-grid", "gpu-resnet18"])
def test_both_sides_train_the_same_backbone_equally_often(cli, name):
    ours, peer = ROWS[name].ours.options, ROWS[name].peers[0].options
    run_specs = SweepSpec(cli.build_arguments("dataset=cifar10", *ours["settings"]), multirun=True).run_specs
    assert len(run_specs) == peer["run_count"]
    assert inputs.BACKBONES[peer["backbone"]].items() <= run_specs[0].config.backbone.options.items()


def test_the_wide_mode_counts_passes(input_directory):
    job = wide.CASES["api/temperature"]
    measurement = measure_job(
        f"benchmarks.jobs.{job.job}", str(input_directory), "cpu", {"size": 10, **job.options}
    )
    assert measurement.answer["passes"] == 10 + 10 + 2
    assert {"method=fvvc", "suite=full", "report"} <= wide.CASES.keys() and "api/fvvc" not in wide.CASES


def test_worker_returns_outputs_and_reports_failure(tmp_path):
    with closing(Workers(tmp_path, threads=1)) as workers:
        with pytest.raises(UserError, match=r"(?s)startup\.time_ours failed.*mistyped"):
            workers.measure(Side("startup.time_ours"), {})
        assert workers.measure(Side("startup.time_ours", {"mistyped": False}), {}).answer == {
            "exit status": 0
        }


def test_errors_name_the_invalid_argument(tmp_path, capsys):
    assert main(["llla", "--data", str(tmp_path)]) == 2
    assert str(tmp_path) in capsys.readouterr().err
    with pytest.raises(SystemExit):
        main(["kfla-fits", "--data", str(tmp_path)])
    assert "kfla-fit'" in capsys.readouterr().err
