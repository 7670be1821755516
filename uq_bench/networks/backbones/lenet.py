"""The LeNet of the Laplace paper."""

from collections import OrderedDict

from torch import nn

from uq_bench.core.options import PositiveInt
from uq_bench.data.sources.preprocessing import Shape


class LeNet(nn.Sequential):
    """Two 5 × 5 convolutions with max pooling, then a linear layer with `hidden` output features."""

    def __init__(self, shape: Shape, *, hidden: PositiveInt) -> None:
        channels, height, width = shape
        # Pooling commutes with ReLU, so pooling first reduces the ReLU's input to a quarter.
        layers = OrderedDict[str, nn.Module](
            conv1=nn.Conv2d(channels, 32, 5, padding=2),
            pool1=nn.MaxPool2d(2, ceil_mode=True),
            relu1=nn.ReLU(),
            conv2=nn.Conv2d(32, 64, 5, padding=2),
            pool2=nn.MaxPool2d(2, ceil_mode=True),
            relu2=nn.ReLU(),
            flatten=nn.Flatten(),
            fc1=nn.Linear(64 * -(-height // 4) * -(-width // 4), hidden),
            relu3=nn.ReLU(),
        )
        super().__init__(layers)
