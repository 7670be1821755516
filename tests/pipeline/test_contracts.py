"""Components that the package does not ship run through the unchanged pipeline."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import uq_bench
from tests.pipeline import components
from uq_bench.config.sweep import SweepSpec
from uq_bench.pipeline.context import RunContext

pytestmark = pytest.mark.usefixtures("no_figures")
MODULE = components.__name__


def get_metric(run, name):
    return next(result.value for result in run.results if result.metric == name)


def test_a_head_with_a_member_axis_is_an_ensemble_of_one_network(cli):
    head = (f"method.head._target_={MODULE}.MultiHead", "+method.head.member_count=3")
    [run] = cli("method=ensemble", "method.members=1", "recipe.epochs=8", *head)
    predictor, images = (
        uq_bench.load(cli.output_directory, own=[components.MultiHead]),
        torch.rand(5, 1, 8, 8),
    )
    torch.testing.assert_close(predictor(images).probs, predictor.method.network(images).softmax(-1).mean(1))
    assert get_metric(run, "accuracy") > 0.85 and len(cli.list_entries("network")) == 1


def test_a_transform_applies_in_training_and_after_loading(cli):
    cli(f"+method.transforms=[{{_target_:{MODULE}.normalize_spectra}}]")
    network = uq_bench.load(cli.output_directory, own=[components.normalize_spectra]).method.network
    layers = [layer for layer in network.backbone.modules() if isinstance(layer, nn.Linear)]
    norms = [torch.linalg.matrix_norm(layer.weight, 2).item() for layer in layers]
    assert norms and norms == pytest.approx([1] * len(norms), abs=0.05)


def test_fit_gets_the_training_state_and_can_train(cli):
    cli(f"method._target_={MODULE}.BiasTuner", f"+method.callbacks=[{{_target_:{MODULE}.BiasRecorder}}]")
    method = uq_bench.load(cli.output_directory, own=[components.BiasTuner]).method
    assert torch.equal(method.fitted["bias2"], method.network.head.bias)
    assert not torch.equal(method.fitted["shift"], method.fitted["bias0"])


def test_an_optimizer_a_scheduler_and_early_stopping_by_target(cli):
    [run] = cli(
        "recipe.optimizer={_target_:torch.optim.AdamW}",
        "recipe.schedule={_target_:torch.optim.lr_scheduler.CosineAnnealingLR}",
        "+method.callbacks=[{_target_:lightning.pytorch.callbacks.EarlyStopping,monitor:val_nll,min_delta:9}]",
        "recipe.lr=0.01",
        "recipe.epochs=20",
    )
    assert len(run.curves[0]["loss"]) == 4 and get_metric(run, "accuracy") > 0.85


def test_a_sweep_and_compare_give_the_same_metrics(cli):
    methods, scores = ["vanilla", "temperature", "llla", "isotropic"], ["energy", "knn"]
    settings = ["calibrator=temperature", f"scores.names=[{','.join(scores)}]"]
    cli("-m", f"method={','.join(methods)}", *settings)
    expected, network = (
        cli.read_results(),
        uq_bench.load(min(cli.output_directory.glob("*_vanilla"))).method.network,
    )

    data = RunContext(SweepSpec(cli.build_arguments(*settings)).run_specs[0]).data
    train, val, test = (
        [
            (images, torch.tensor(split.labels[rows]))
            for rows, images in zip(split.slices, split.iterate_batches("cpu"), strict=True)
        ]
        for split in (data.task.train, data.task.val, data.task.test)
    )
    noise = list(data.get_evaluation_splits(network)[1].iterate_batches("cpu"))
    actual = uq_bench.compare(
        methods,
        network,
        train=train,
        val=val,
        test=test,
        ood={"noise": noise},
        calibrator="temperature",
        scores=scores,
    )
    values = [
        table.set_index(["method", "split", "metric"]).value.sort_index() for table in (actual, expected)
    ]
    pd.testing.assert_series_equal(*values, atol=1e-5)


def test_a_callback_sees_no_calibration_image_in_the_curves(cli):
    [run] = cli(
        "+method.callbacks=[{_target_:lightning.Callback}]", "conformal.names=[lac]", "trainer.precision=32"
    )
    with np.load(cli.output_directory / "validation_predictions.npz") as saved:
        log_probs, labels = saved["val/log_probs"], saved["val/label"]
    assert run.curves[0]["val_nll"][-1] == pytest.approx(
        uq_bench.metrics.nll(np.exp(log_probs), labels), abs=1e-5
    )
