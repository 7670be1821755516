from copy import deepcopy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from uq_bench.core.errors import UserError
from uq_bench.networks.transforms.batch_ensemble import BatchEnsemble

OPTIONS = {"std": 0.5, "lr_factor": 0.5}


@given(member_count=st.integers(1, 4), image_count=st.integers(1, 5))
@torch.no_grad()
def test_each_member_equals_a_network_with_the_explicit_rank_one_weights(member_count, image_count):
    torch.manual_seed(0)
    plain = nn.Sequential(
        *(nn.Conv2d(2, 3, 3, bias=False), nn.BatchNorm2d(3), nn.ReLU(), nn.Flatten(2)),
        *(nn.Linear(9, 4), nn.ReLU(), nn.Flatten(), nn.Linear(12, 5)),
    ).eval()
    ensemble = BatchEnsemble(deepcopy(plain), members=member_count, **OPTIONS).eval()
    for index in (4, 7):
        ensemble.backbone[index].member_biases.normal_()
    images = torch.randn(image_count, 2, 5, 5)
    for member_index in range(member_count):
        member = deepcopy(plain)
        for index in (0, 4, 7):
            layer, source = member[index], ensemble.backbone[index]
            r, s = source.input_factors[member_index], source.output_factors[member_index]
            layer.weight *= torch.outer(s, r).view(*layer.weight.shape[:2], *[1] * (layer.weight.ndim - 2))
            if layer.bias is not None:
                layer.bias.mul_(s).add_(source.member_biases[member_index])
        assert_close(ensemble(images)[:, member_index], member(images))


def test_a_backbone_with_another_leading_axis_is_refused():
    class SequenceFirst(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = nn.Linear(4, 4)

        def forward(self, images):
            return self.linear(images[:, 0].transpose(0, 1)).mean(0)

    torch.manual_seed(0)
    with pytest.raises(UserError, match="the batch is not the first axis"):
        BatchEnsemble(SequenceFirst(), members=4, **OPTIONS).validate((1, 8, 4))


@pytest.mark.parametrize("group_count", [1, 2])
def test_a_convolution_with_a_bias_has_the_outputs_and_gradients_of_the_definition(group_count):
    torch.manual_seed(0)
    layer, images = nn.Conv2d(4, 6, 3, groups=group_count), torch.randn(2, 4, 5, 5)
    ensemble = BatchEnsemble(layer, members=3, **OPTIONS)
    nn.init.normal_(layer.member_biases)
    factors = (layer.input_factors, layer.output_factors, layer.member_biases)
    expected = torch.stack(
        [
            s * torch.conv2d(r * images, layer.weight, layer.bias, groups=group_count) + b
            for r, s, b in zip(*(values[..., None, None] for values in factors), strict=True)
        ],
        dim=1,
    )
    outputs, parameters = ensemble(images), list(layer.parameters())
    assert_close(outputs, expected)
    assert_close(*(torch.autograd.grad(values.square().mean(), parameters) for values in (outputs, expected)))
