import pytest
import torch
from torch import nn
from torch.testing import assert_close

from uq_bench.core.errors import UserError


@pytest.mark.parametrize(
    ("method", "fix"), [("mc_dropout", "backbone_dropout"), ("ll_dropout", "feature_dropout")]
)
def test_network_without_dropout_raises_user_error(factory, method, fix):
    network = factory.create_network(nn.Sequential(nn.Flatten(), nn.Dropout(0.0)), (3, 1, 1), class_count=3)
    with pytest.raises(UserError, match=f"method.{fix}"):
        factory.build_predictor(method, [network])


@pytest.mark.parametrize(
    ("method", "layer", "passes"),
    [
        ("ll_dropout", nn.Identity(), 1),
        ("mc_dropout", nn.Dropout(0.3), 1500),
        ("mc_dropout", nn.Dropout2d(0.3), 1500),
    ],
)
def test_mean_prediction_matches_torch_dropout(factory, method, layer, passes):
    network = factory.create_network(
        nn.Sequential(layer, nn.Flatten()), (2, 2, 2), 3, dropout=0.3 * (method == "ll_dropout")
    )
    network.head.weight.data.abs_().mul_(torch.tensor([[2.0], [0], [-2]]))
    image = torch.tensor([3.0, -2]).view(1, 2, 1, 1).expand(1, 2, 2, 2)
    expected = network.train()(image.repeat(50_000, 1, 1, 1)).softmax(1).mean(0, keepdim=True)
    assert (network.eval()(image).softmax(1) - expected).abs().max() > 0.1

    initial_count = network.pass_counter.count
    assert_close(
        factory.fit_predictor(method, [network], samples=1500)(image).probs, expected, atol=0.035, rtol=0
    )
    assert network.pass_counter.count - initial_count == passes


def test_masks_are_shared_across_chunks_and_leave_network_unchanged(factory):
    network = factory.create_network(
        nn.Sequential(nn.Flatten(), nn.Dropout(0.5)), (3, 128, 128), class_count=3
    )
    images = torch.rand(1, 3, 128, 128).repeat(20, 1, 1, 1)
    expected_logits = network(images)
    probs = factory.fit_predictor("mc_dropout", [network], samples=2)(images).probs
    assert_close(probs, probs[:1].expand_as(probs))
    assert torch.equal(network(images), expected_logits)
