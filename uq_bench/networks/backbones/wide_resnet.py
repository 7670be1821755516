"""Wide residual networks (Zagoruyko and Komodakis, 2016), with BatchNorm and ReLU before each convolution."""

from collections import OrderedDict

from torch import Tensor, nn

from uq_bench.core.errors import UserError
from uq_bench.core.options import PositiveInt
from uq_bench.data.sources.preprocessing import Shape
from uq_bench.networks.backbones.resnet import initialise_convolutions


class WideBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__()
        self.bn1 = nn.BatchNorm2d(in_channels)
        self.conv1 = nn.Conv2d(in_channels, out_channels, 3, stride, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(out_channels)
        self.conv2 = nn.Conv2d(out_channels, out_channels, 3, padding=1, bias=False)
        self.relu = nn.ReLU(inplace=True)
        self.downsample: nn.Module | None = None
        if in_channels != out_channels:
            self.downsample = nn.Conv2d(in_channels, out_channels, 1, stride, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        activated = self.relu(self.bn1(x))
        residual = self.conv2(self.relu(self.bn2(self.conv1(activated))))
        return residual.add_(x if self.downsample is None else self.downsample(activated))


class WideResNet(nn.Sequential):
    """WRN-`depth`-`widen`: three stages of (`depth` − 4) / 6 blocks, from 16 · `widen` channels."""

    def __init__(self, shape: Shape, *, depth: PositiveInt, widen: PositiveInt) -> None:
        block_count, remainder = divmod(depth - 4, 6)
        if remainder or block_count < 1:
            raise UserError(f"backbone.depth must be 6n + 4, such as 16, 28 or 40, not {depth}.")
        in_channels = 16
        layers = OrderedDict[str, nn.Module](conv1=nn.Conv2d(shape[0], in_channels, 3, padding=1, bias=False))
        for stage in range(3):
            out_channels = 16 * widen * 2**stage
            layers[f"layer{stage + 1}"] = nn.Sequential(
                WideBlock(in_channels, out_channels, 2 if stage else 1),
                *(WideBlock(out_channels, out_channels, 1) for _ in range(block_count - 1)),
            )
            in_channels = out_channels
        layers.update(bn=nn.BatchNorm2d(in_channels), relu=nn.ReLU())
        super().__init__(layers | {"avgpool": nn.AdaptiveAvgPool2d(1), "flatten": nn.Flatten()})
        initialise_convolutions(self)
