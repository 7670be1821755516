"""Residual networks (He et al., 2016), with the parameter names that public checkpoints use."""

from collections import OrderedDict

from torch import Tensor, nn
from torch.nn import functional as F

from uq_bench.core.options import Literal, PositiveInt
from uq_bench.data.sources.preprocessing import Shape


class PaddedShortcut(nn.Module):
    """A parameter-free shortcut: subsamples by `stride`, and zero-pads both ends of the channel axis."""

    def __init__(self, extra_channels: int, stride: int) -> None:
        super().__init__()
        self.padding = (0, 0, 0, 0, extra_channels // 2, extra_channels - extra_channels // 2)
        self.stride = stride

    def forward(self, x: Tensor) -> Tensor:
        # Slicing is equivalent, but its gradient is not channels-last, which slows all earlier layers.
        return F.pad(F.avg_pool2d(x, 1, self.stride), self.padding)


def _create_shortcut(in_channels: int, out_channels: int, stride: int, shortcut: str) -> nn.Module:
    if stride == 1 and in_channels == out_channels:
        return nn.Identity()
    if shortcut == "pad":
        return PaddedShortcut(out_channels - in_channels, stride)
    projection = nn.Conv2d(in_channels, out_channels, 1, stride, bias=False)
    return nn.Sequential(projection, nn.BatchNorm2d(out_channels))


class BasicBlock(nn.Module):
    expansion = 1

    def __init__(self, in_channels: int, out_channels: int, stride: int, shortcut: str) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(in_channels, out_channels, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(out_channels)
        self.relu = nn.ReLU(inplace=True)
        self.conv2 = nn.Conv2d(out_channels, out_channels, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(out_channels)
        self.downsample = _create_shortcut(in_channels, out_channels, stride, shortcut)

    def forward(self, x: Tensor) -> Tensor:
        residual = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        return residual.add_(self.downsample(x)).relu_()


class Bottleneck(nn.Module):
    """A bottleneck block with the stride on the 3 × 3 convolution, as in torchvision."""

    expansion = 4

    def __init__(self, in_channels: int, out_channels: int, stride: int, shortcut: str) -> None:
        super().__init__()
        width = out_channels // self.expansion
        self.conv1 = nn.Conv2d(in_channels, width, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.conv2 = nn.Conv2d(width, width, 3, stride, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(width)
        self.conv3 = nn.Conv2d(width, out_channels, 1, bias=False)
        self.bn3 = nn.BatchNorm2d(out_channels)
        self.relu = nn.ReLU(inplace=True)
        self.downsample = _create_shortcut(in_channels, out_channels, stride, shortcut)

    def forward(self, x: Tensor) -> Tensor:
        residual = self.relu(self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x))))))
        return self.bn3(self.conv3(residual)).add_(self.downsample(x)).relu_()


class ResNet(nn.Sequential):
    """A ResNet. Each stage after the first halves the resolution and doubles the channel count.

    Args:
        blocks: The number of blocks in each stage.
        width: The channel count of the stem.
        shortcut: Zero-padding or a 1 × 1 convolution, where a block changes the shape.
        stem: See `build_stem`.
    """

    def __init__(
        self,
        shape: Shape,
        *,
        blocks: list[PositiveInt],
        width: PositiveInt,
        shortcut: Literal["pad", "conv"],
        bottleneck: bool = False,
        stem: Literal["cifar", "cifar_maxpool", "imagenet"] | None = None,
    ) -> None:
        layers, in_channels = build_stem(shape, width, stem), width
        block = Bottleneck if bottleneck else BasicBlock
        for stage, block_count in enumerate(blocks):
            out_channels = width * 2**stage * block.expansion
            layers[f"layer{stage + 1}"] = nn.Sequential(
                block(in_channels, out_channels, 2 if stage else 1, shortcut),
                *(block(out_channels, out_channels, 1, shortcut) for _ in range(block_count - 1)),
            )
            in_channels = out_channels
        super().__init__(layers | {"avgpool": nn.AdaptiveAvgPool2d(1), "flatten": nn.Flatten()})
        initialise_convolutions(self)


def build_stem(shape: Shape, width: int, stem: str | None) -> OrderedDict[str, nn.Module]:
    """Return the input layers: a 3 × 3 convolution (`cifar`), or 7 × 7 with max pooling (`imagenet`).

    `cifar_maxpool` adds max pooling to `cifar`. None selects `cifar` up to 64 pixels, and `imagenet` above.
    """
    stem = stem or ("imagenet" if min(shape[1:]) > 64 else "cifar")
    kernel_size, stride = (7, 2) if stem == "imagenet" else (3, 1)
    return OrderedDict(
        conv1=nn.Conv2d(shape[0], width, kernel_size, stride, padding=kernel_size // 2, bias=False),
        bn1=nn.BatchNorm2d(width),
        relu=nn.ReLU(inplace=True),
        maxpool=nn.Identity() if stem == "cifar" else nn.MaxPool2d(3, 2, padding=1),
    )


def initialise_convolutions(backbone: nn.Module) -> None:
    for module in backbone.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight)
