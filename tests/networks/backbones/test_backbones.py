from pathlib import Path

import pytest
import torch
import torchvision
from torch import nn
from torch.testing import assert_close

from uq_bench.core.errors import UserError
from uq_bench.networks.backbones.resnet import PaddedShortcut
from uq_bench.networks.backbones.wide_resnet import WideResNet
from uq_bench.networks.dropout import add_dropout
from uq_bench.networks.weights import load_weights

BACKBONES = sorted(path.stem for path in Path(__file__).parents[3].glob("conf/backbone/*.yaml"))
BACKBONES = [name for name in BACKBONES if name not in ("hf", "torchvision")]  # each has its own test module
SMALL_OPTIONS = {"timm": {"pretrained": False, "size": 32}, "wrn": {"depth": 10, "widen": 2}}
SMALL_OPTIONS |= {name: {"width": 4} for name in BACKBONES if name.startswith("resnet")}


@pytest.mark.parametrize("name", BACKBONES)
@pytest.mark.parametrize("shape", [(3, 9, 14), (1, 8, 8), (2, 1, 1)])
def test_backbone_trains_on_any_shape_with_dropout(build_network, name, shape):
    network = build_network(name, shape, class_count=4, **SMALL_OPTIONS.get(name, {}))
    add_dropout(network.backbone, 0.1)
    logits = network.train()(torch.rand(3, *shape))
    logits.square().sum().backward()
    assert logits.shape == (3, 4)
    assert all(weight.grad.isfinite().all() for weight in network.parameters())


@pytest.mark.parametrize(
    ("name", "millions", "digits"),
    [
        ("resnet20", 0.27, 2),
        ("resnet56", 0.85, 2),
        ("resnet110", 1.7, 1),
        ("wrn", 36.5, 1),
        ("resnet18", 11.17, 2),
    ],
)
def test_published_parameter_counts_on_cifar10(build_network, name, millions, digits):
    with torch.device("meta"):
        network = build_network(name)
    assert round(sum(weight.numel() for weight in network.parameters()) / 1e6, digits) == millions


def test_lenet_matches_laplace_paper(build_network):
    network, images = build_network("lenet", (1, 28, 28)), torch.rand(2, 1, 28, 28)
    backbone = network.backbone
    reference = nn.Sequential(
        *(backbone.conv1, nn.ReLU(), nn.MaxPool2d(2), backbone.conv2, nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), backbone.fc1, nn.ReLU(), network.head),
    )
    shapes = [tuple(layer.weight.shape) for layer in (backbone.conv1, backbone.conv2, backbone.fc1)]
    assert shapes == [(32, 1, 5, 5), (64, 32, 5, 5), (1024, 64 * 7 * 7)]
    assert_close(network(images), reference(images))


@pytest.mark.parametrize("name", ["resnet18", "resnet34", "resnet50"])
@torch.no_grad()
def test_imagenet_resnet_matches_torchvision(build_network, tmp_path, name):
    reference, images = torchvision.models.get_model(name), torch.randn(2, 3, 224, 224)
    reference(images)  # updates BatchNorm's running statistics
    torch.save(reference.state_dict(), tmp_path / "peer.pth")
    network = build_network(name, (3, 224, 224), class_count=1000)
    load_weights(network, tmp_path / "peer.pth")
    (tmp_path / "peer.pth").unlink()
    assert_close(network(images), reference.eval()(images), atol=1e-4, rtol=1e-4)


def test_padded_shortcut_subsamples_and_pads_channels():
    output = PaddedShortcut(2, stride=2)(torch.arange(1.0, 10).view(1, 1, 3, 3))
    assert output[0].tolist() == [[[0, 0], [0, 0]], [[1, 3], [7, 9]], [[0, 0], [0, 0]]]


@pytest.mark.parametrize("depth", [4, 20])
def test_wide_resnet_rejects_invalid_depth(depth):
    with pytest.raises(UserError, match=r"6n \+ 4"):
        WideResNet((3, 32, 32), depth=depth, widen=1)
