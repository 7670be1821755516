import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from uq_bench.data.splits import to_images
from uq_bench.networks.backbones.resnet import ResNet
from uq_bench.networks.heads.linear import LinearHead
from uq_bench.networks.network import Network


class FunctionalConvolution(nn.Module):
    def __init__(self, channel_count):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(8, channel_count, 1, 1))

    def forward(self, images):
        return F.conv2d(images, weight=self.weight, stride=2)


def create_network(shape, backbone):
    return Network(shape, backbone, lambda feature_count: LinearHead(feature_count, 3))


@pytest.mark.parametrize("channel_count", [1, 2, 4, 7])
@pytest.mark.parametrize("create_layer", [lambda count: nn.Conv2d(count, 8, 1, 2), FunctionalConvolution])
def test_narrow_strided_pointwise_convolution_is_contiguous_with_correct_gradient(
    create_layer, channel_count
):
    torch.manual_seed(0)
    layer = create_layer(channel_count)
    network = create_network((channel_count, 32, 32), nn.Sequential(layer, nn.Flatten()))
    outputs = []
    layer.register_forward_hook(lambda module, inputs, output: outputs.append(output))
    images = to_images(torch.rand(32, 32, 32, channel_count))
    logits = network(images)
    assert outputs[0].is_contiguous()  # not every machine crashes without the guard
    [actual] = torch.autograd.grad(logits.square().mean(), layer.weight)
    [expected] = torch.autograd.grad(network.double()(images.double()).square().mean(), layer.weight)
    assert_close(actual, expected.float(), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("width", "shortcut", "expected"),
    [
        (16, "conv", torch.channels_last),
        (4, "pad", torch.channels_last),
        (4, "conv", torch.contiguous_format),
    ],
)
def test_only_unsafe_convolutions_disable_channels_last(width, shortcut, expected):
    backbone = ResNet((3, 8, 8), blocks=[1, 1], width=width, shortcut=shortcut)
    assert create_network((3, 8, 8), backbone).memory_format == expected
