"""`backbone.freeze`, on a small convolutional network with BatchNorm and random imported weights."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

import uq_bench
from uq_bench.config.sweep import SweepSpec
from uq_bench.core.errors import UserError
from uq_bench.core.groups import list_group_options
from uq_bench.methods.batch import Batches
from uq_bench.networks.backbones.resnet import ResNet
from uq_bench.pipeline import frozen
from uq_bench.pipeline.context import RunContext, SweepContext
from uq_bench.pipeline.plan import check_runs
from uq_bench.pipeline.run import run_stages
from uq_bench.pipeline.train import load_or_train_network

CPU = torch.device("cpu")
FROZEN = (
    *(
        "backbone=resnet20",
        "backbone.blocks=[1]",
        "backbone.width=32",
        "backbone.weights=backbone.safetensors",
    ),
    *("backbone.mean=0.3", "backbone.std=0.4", "backbone.freeze=true", "trainer.accelerator=cpu"),
    *("dataset.train_size=200", "dataset.val_size=40", "dataset.test_size=60"),
    *("recipe=head", "recipe.lr=0.005", "recipe.batch_size=20"),
)
REJECTED = {
    "method=mc_dropout": "method.backbone_dropout=0.1",
    **{f"method={name}": "method.training" for name in ("swag", "sghmc", "snapshot_ensemble")},
    **{
        f"method={name}": r"method.transforms=\[\]"
        for name in ("sngp", "ddu", "mimo", "batch_ensemble", "packed_ensemble")
    },
    **{f"objective={name}": "transforms the images" for name in ("acet", "mixup", "regmixup")},
}
ALL_OPTIONS = [f"{group}={name}" for group in ("method", "objective") for name in list_group_options(group)]
EXTRA_SETTINGS = {
    "objective=oe": "objective.outliers=noise",
    "method=ensemble": "method.members=2",
    **dict.fromkeys(("method=dla", "method=kfla"), "method.prior_precision=1e4 method.samples=2"),
}


@pytest.fixture(autouse=True)
def backbone(cli):
    torch.manual_seed(0)
    module = ResNet((1, 8, 8), blocks=[1], width=32, shortcut="pad")
    module(torch.randn(16, 1, 8, 8))  # sets running statistics that differ from those of any dataset batch
    save_file(module.state_dict(), cli.directory / "backbone.safetensors")
    return module.eval()


def create_run_specs(cli, *arguments):
    return SweepSpec(cli.build_arguments(*FROZEN, *arguments), multirun=True).run_specs


def read_images(split):
    return torch.cat([*split.iterate_batches(CPU)])


def test_each_image_passes_through_the_backbone_once(cli):
    settings = ("method=vanilla,llla,ll_dropout,fvvc,ensemble", "method.members=2", "seed=0,1")
    sweep = SweepContext()
    for run_spec in create_run_specs(cli, *settings, "scores.names=[knn]", "suite.rotations=[30]"):
        run_stages(RunContext(run_spec, sweep))
    assert sweep.pass_counter.count == 200 + 40 + 60 + 50 + 60
    assert len(cli.list_entries("features")) == 5
    assert len(cli.list_entries("network")) == 2 * 4

    [run_spec] = create_run_specs(cli, "seed=2", "recipe.epochs=2", "objective=focal")
    run_stages(RunContext(run_spec, sweep := SweepContext()))
    assert sweep.pass_counter.count == 0


@pytest.mark.parametrize("setting", ["backbone.std=0.5", "backbone.weights=other.safetensors"])
def test_another_backbone_gets_its_own_features(cli, backbone, setting):
    backbone.train()(torch.randn(16, 1, 8, 8))  # changes only the running statistics
    save_file(backbone.state_dict(), "other.safetensors")
    sweep = SweepContext()
    for settings in ([], [setting]):
        load_or_train_network(RunContext(create_run_specs(cli, *settings)[0], sweep), 0)
    assert sweep.pass_counter.count == 2 * (200 + 40)


def test_the_saved_and_exported_predictors_reproduce_the_run_from_images(cli, backbone):
    settings = ("method=llla", "scores.names=[mahalanobis]", "recipe.epochs=30", "recipe.lr=0.1")
    task = RunContext(create_run_specs(cli)[0]).data.task
    [run] = cli(*FROZEN, *settings)
    directory = cli.output_directory
    predictor, images = uq_bench.load(directory), read_images(task.test)
    prediction = predictor(images)
    metrics = cli.read_results().query("split == 'test'").set_index("metric").value
    nll = torch.nn.functional.nll_loss(prediction.log_probs, torch.tensor(task.test.labels))
    assert nll.item() == pytest.approx(metrics["nll"], abs=1e-4)
    assert metrics["accuracy"] > 0.5

    weights = load_file(directory / "predictor" / "weights.safetensors")
    for name, expected in backbone.state_dict().items():
        is_counter = name.endswith("num_batches_tracked")  # it is not imported
        assert torch.equal(weights[f"0.backbone.model.{name}"], expected * 0 if is_counter else expected)
    expected_features = backbone((read_images(task.train) - 0.3) / 0.4)
    actual_features = predictor.method.network.train().extract_features(read_images(task.train))
    torch.testing.assert_close(actual_features, expected_features / expected_features.square().mean().sqrt())

    predictor.method.network.eval()
    predictor.export("model.pt2")
    torch.testing.assert_close(torch.export.load("model.pt2").module()(images)["probs"], prediction.probs)

    [network_cost] = [cost for cost in run.costs if cost.stage == "network"]
    assert network_cost.images == 0 and network_cost.bytes < 10_000
    [second_run] = cli(*FROZEN, *settings)
    assert sum(cost.images for cost in second_run.costs) == 200 + 40 + 60 + 50


@pytest.mark.parametrize(
    "option",
    [*ALL_OPTIONS, "method=sngp method.transforms=[]", "dataset.classes=[3,8]", "trainer=ddp"],
)
def test_each_option_agrees_with_its_images_or_is_rejected_before_training(cli, option):
    settings = f"{option} {EXTRA_SETTINGS.get(option, '')} dataset.test_size=20 suite.ood=[]".split()
    run_specs, sweep = create_run_specs(cli, *settings), SweepContext()
    if option in REJECTED:
        with pytest.raises(UserError, match=f"backbone.freeze=true.*{REJECTED[option]}"):
            check_runs(run_specs, sweep)
        return
    check_runs(run_specs, sweep)
    assert not cli.list_entries("features")
    outputs = run_stages(RunContext(run_specs[0], sweep))
    actual = outputs.predictor(read_images(outputs.splits[0])).log_probs
    np.testing.assert_allclose(actual, outputs.results[0]["log_probs"], atol=1e-4)
    curve = outputs.curves[0][
        "train_nll" if option == "method=evidential" else "loss"
    ]  # its loss is annealed
    assert curve[-1] < curve[0]


def test_concurrent_heads_equal_those_trained_alone(cli):
    settings = (*FROZEN, "-m", "seed=0,1", "suite.ood=[adversarial]", "suite.noise_size=4")
    cli(*settings)
    expected = cli.read_results()
    cli(*settings, "trainer.concurrent_networks=2", f"paths.store={cli.directory / 'other'}")
    np.testing.assert_array_equal(cli.read_results().value, expected.value)
    assert expected.query("metric == 'nll'").value.nunique() == 2


def test_shuffled_batches_have_the_stored_features_of_their_images(cli):
    context = RunContext(create_run_specs(cli, "dataset.padding=2")[0])
    network, data = load_or_train_network(context, 0)[0], context.data
    pass_count = context.sweep.pass_counter.count
    batches = [
        *Batches(data.task.train, [network], context.store, data.augmentation).iterate_shuffled(64, 0, 0)
    ]
    features = torch.cat([batch.features for batch in batches])
    assert context.sweep.pass_counter.count == pass_count
    images = torch.cat([batch.images for batch in batches])
    torch.testing.assert_close(features, network.extract_features(images))
    rows = torch.cdist(images.flatten(1), read_images(data.task.train).flatten(1)).argmin(1)
    assert torch.cat([batch.labels for batch in batches]).tolist() == data.task.train.labels[rows].tolist()


def test_callbacks_validate_on_the_features_of_the_tuning_images(cli):
    context = RunContext(create_run_specs(cli)[0])
    task = context.data.task
    task.val.images.__dict__["groups"] = np.arange(len(task.val.images.labels)) // 40
    member = context.create_member(0)
    feature_task = member.load_training_inputs(member.network, context.store)["task"]
    actual = read_images(feature_task.split_validation()[0]).flatten(1)
    expected = member.source_network.extract_features(read_images(task.split_validation()[0]))
    assert len(actual) == len(expected)
    assert (actual[:, None] - expected).abs().amax(2).amin(0).max() < 1e-5


def test_a_backbone_without_imported_weights_cannot_be_frozen(get_error_message):
    assert "backbone.weights or a pretrained backbone" in get_error_message("backbone.freeze=true")


def test_a_frozen_predictor_is_not_scored_as_imported_weights_without_its_scale(cli):
    cli(*FROZEN)
    weights = Path(cli.output_directory, "predictor", "weights.safetensors")
    with pytest.raises(UserError, match="scale"):
        check_runs(
            create_run_specs(cli, f"backbone.weights={weights}", "backbone.freeze=false"), SweepContext()
        )


@given(st.integers(1, 3 * frozen.SCALE_CHUNK_SIZE), st.floats(1e-20, 1e20))
def test_the_scale_is_the_root_mean_square(row_count, magnitude):
    features = (magnitude * np.random.default_rng(row_count).normal(size=(row_count, 2))).astype(np.float32)
    expected = np.linalg.norm(features.astype(np.float64)) / np.sqrt(features.size)
    assert frozen.compute_feature_scale(features) == pytest.approx(expected, rel=1e-9, abs=0)


@pytest.mark.parametrize("value", [0, np.nan, np.inf])
def test_degenerate_features_are_rejected(value):
    with pytest.raises(UserError, match="root mean square"):
        frozen.compute_feature_scale(np.full((3, 2), value, np.float32))
