import pytest
import torch
from torch import nn
from torch.testing import assert_close

from uq_bench.core.errors import UserError
from uq_bench.networks.backbones.lenet import LeNet
from uq_bench.networks.backbones.mlp import Mlp
from uq_bench.networks.backbones.resnet import ResNet
from uq_bench.networks.transforms.packed_ensemble import PackedEnsemble

SHAPE = (3, 8, 8)
BACKBONES = {
    "mlp": lambda width: Mlp(SHAPE, hidden=[2 * width, width]),
    "padded resnet": lambda width: ResNet(SHAPE, blocks=[1, 1], width=width, shortcut="pad"),
    "bottleneck": lambda width: ResNet(SHAPE, blocks=[1, 1], width=width, shortcut="conv", bottleneck=True),
    "depthwise": lambda width: nn.Sequential(
        *(nn.Conv2d(3, width, 3), nn.Conv2d(width, width, 3, groups=width), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(16 * width, width), nn.BatchNorm1d(width)),
    ),
}


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.mark.parametrize("name", BACKBONES)
@pytest.mark.parametrize(("member_count", "alpha", "member_width"), [(4, 2, 4), (3, 3, 8)])
def test_each_member_equals_a_separate_narrow_network(name, member_count, alpha, member_width):
    packed = PackedEnsemble(BACKBONES[name](8), members=member_count, alpha=alpha)
    packed.validate(SHAPE)
    images = torch.randn(5, *SHAPE)
    features, state = packed(images), packed.backbone.state_dict()
    for index in range(member_count):
        member = BACKBONES[name](member_width)
        member.load_state_dict({k: v.chunk(member_count)[index] if v.ndim else v for k, v in state.items()})
        assert_close(features[:, index], member(images), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("member_count", [3, 5, 7])
def test_widths_that_do_not_divide_are_rounded_consistently(member_count):
    for backbone in (LeNet(SHAPE, hidden=50), ResNet(SHAPE, blocks=[1, 1, 1], width=16, shortcut="pad")):
        width, packed = (
            backbone(torch.zeros(2, *SHAPE)).shape[1],
            PackedEnsemble(backbone, members=member_count, alpha=2),
        )
        packed.validate(SHAPE)
        assert 0 <= packed(torch.zeros(2, *SHAPE)).shape[2] - 2 * width / member_count < 4


@pytest.mark.parametrize("name", ["mlp", "padded resnet"])
def test_weights_start_with_the_variance_of_a_separate_narrow_network(name):
    packed, member = PackedEnsemble(BACKBONES[name](64), members=4, alpha=2), BACKBONES[name](32)
    for actual, expected in zip(packed.parameters(), member.parameters(), strict=True):
        if actual.ndim > 1:
            assert actual.std().item() == pytest.approx(expected.std().item(), rel=0.1)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (nn.LayerNorm(8), "backbone.2 is a LayerNorm"),
        (nn.Softmax(1), "mixes the members"),
        (nn.Sequential(nn.Unflatten(1, (2, 4)), nn.Flatten()), "forward pass fails"),
    ],
)
def test_an_unsupported_backbone_is_refused_with_the_reason(layer, message):
    backbone = nn.Sequential(nn.Flatten(), nn.Linear(192, 8), layer)
    with pytest.raises(UserError, match=message):
        PackedEnsemble(backbone, members=4, alpha=2).validate(SHAPE)
