"""Transforms that give a network several members, through the pipeline."""

import pytest
import torch
from torch.testing import assert_close

import uq_bench
from tests.training.test_step import create_step

pytestmark = pytest.mark.usefixtures("no_figures")
METHODS = ("batch_ensemble", "packed_ensemble", "mimo")
MIMO = "{_target_:uq_bench.networks.transforms.mimo.Mimo,members:2,input_repetition:0}"


def test_each_transform_trains_with_outliers_and_exports(cli):
    settings = ("method.transforms.0.members=2", "objective=oe", "objective.outliers=noise")
    runs = cli("-m", f"method={','.join(METHODS)}", *settings, "calibrator=temperature")
    assert cli.read_results().query("metric == 'accuracy'").value.min() > 0.7
    assert runs[0].costs[0].images == 2 * runs[1].costs[0].images
    for method in METHODS:
        predictor, images = uq_bench.load(*cli.output_directory.glob(f"*_{method}")), torch.rand(5, 1, 8, 8)
        assert predictor.method.network(images).shape == (5, 2, 10)
        predictor.export("model.pt2")
        assert_close(torch.export.load("model.pt2").module()(images)["probs"], predictor(images).probs)


def test_rank_one_factors_have_their_own_learning_rate_and_no_weight_decay(cli):
    step = create_step(cli, "method=batch_ensemble")
    step()
    shared, factors = step.optimizer.param_groups
    expected = {p for name, p in step.network.named_parameters() if name.endswith("_factors")}
    assert set(factors["params"]) == expected and len(expected) == 4
    assert set(shared["params"]) == set(step.network.parameters()) - expected
    assert (factors["weight_decay"], shared["weight_decay"]) == (0, 5e-4)
    assert factors["lr"] == shared["lr"] / 2


def test_a_packed_member_gets_the_gradient_of_its_own_loss(cli):
    step = create_step(cli, "method=packed_ensemble recipe.max_gradient_norm=null recipe.optimizer=sgd")
    rows = step.batch_table[0, :, 0]
    images = step.resident_pixels[rows].permute(0, 3, 1, 2) / 255
    weight = step.network.head.heads[2].weight
    loss = torch.nn.functional.cross_entropy(step.network(images)[:, 2], step.labels[rows])
    [expected] = torch.autograd.grad(loss, weight)
    step()
    assert_close(weight.grad, expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("method=mimo backbone.hidden=[]", "no nn.Conv2d or nn.Linear layer"),
        (f"method=mimo method.transforms=[{MIMO},{MIMO}]", "already given it members"),
        (f"method=llla +method.transforms=[{MIMO}]", "takes one network"),
        ("method=mimo backbone.weights=weights.pt backbone.finetune=true", "backbone.weights do not match"),
    ],
)
def test_an_impossible_combination_is_refused_before_training(get_error_message, arguments, message):
    torch.save({}, "weights.pt")
    assert message in get_error_message(*arguments.split())
