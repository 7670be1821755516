import pytest
import torch
from torch import nn

from uq_bench.core.errors import UserError
from uq_bench.networks.dropout import add_dropout, apply_shared_dropout


@pytest.mark.parametrize(("name", "layer_count"), [("mlp", 2), ("lenet", 3), ("resnet20", 10)])
def test_add_dropout_preserves_eval_output_and_state_dict_keys(build_network, name, layer_count):
    network, images = build_network(name, (3, 8, 8)), torch.rand(4, 3, 8, 8)
    names, logits = list(network.state_dict()), network(images)
    add_dropout(network.backbone, 0.25)
    rates = [layer.p for layer in network.backbone.modules() if isinstance(layer, nn.Dropout)]
    assert rates == [0.25] * layer_count
    assert list(network.state_dict()) == names and torch.equal(network.eval()(images), logits)
    assert not torch.equal(network.train()(images), network(images))


def test_backbone_without_activation_modules_is_rejected():
    with pytest.raises(UserError, match="method=ll_dropout"):
        add_dropout(nn.Sequential(nn.Flatten(), nn.Linear(2, 2)), 0.1)


def test_shared_mask_is_equal_for_all_images_and_preserves_mean():
    dropped = apply_shared_dropout(torch.ones(2, 5000, 2, 2), 0.2, torch.Generator().manual_seed(0))
    assert torch.equal(dropped[0], dropped[1]) and dropped.unique().tolist() == [0, 1.25]
    assert dropped.mean() == pytest.approx(1, abs=0.02)
    assert not torch.equal(dropped[..., 0, 0], dropped[..., 1, 1])


@pytest.mark.parametrize(
    ("layer", "shape", "channel_axis"),
    [
        (nn.Conv2d(1, 4, 1), (500, 1, 4, 4), 1),
        (nn.Linear(1, 4), (500, 4, 4, 1), 3),
        (nn.Linear(1, 4), (500, 1), 1),
    ],
)
def test_channel_dropout_masks_each_output_channel_of_the_preceding_layer(layer, shape, channel_axis):
    backbone, inputs = nn.Sequential(layer, nn.Tanh()), torch.rand(shape)
    add_dropout(backbone, 0.2, by_channel=True)
    is_dropped = (backbone(inputs) == 0).movedim(channel_axis, 1).reshape(500, 4, -1)
    assert torch.equal(is_dropped.all(2), is_dropped.any(2))
    assert is_dropped.float().mean() == pytest.approx(0.2, abs=0.03)
    assert is_dropped.all(1).float().mean() < 0.01
    assert torch.equal(backbone.eval()(inputs), layer(inputs).tanh())
