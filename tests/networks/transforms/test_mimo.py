from copy import deepcopy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from uq_bench.networks.backbones.lenet import LeNet
from uq_bench.networks.transforms.mimo import Mimo


def create_identity_mimo(member_count, input_repetition):
    """Return a `Mimo` on one-pixel images whose feature m is the pixel of input m."""
    backbone = nn.Sequential(nn.Flatten(), nn.Linear(1, member_count, bias=False))
    mimo = Mimo(backbone, members=member_count, input_repetition=input_repetition)
    nn.init.eye_(backbone[1].weight)
    return mimo


@pytest.mark.parametrize("is_training", [False, True])
def test_one_member_is_the_plain_backbone(is_training):
    torch.manual_seed(0)
    plain, images = LeNet((1, 8, 8), hidden=6), torch.randn(7, 1, 8, 8)
    mimo = Mimo(deepcopy(plain), members=1, input_repetition=0.3).train(is_training)
    assert_close(mimo(images)[:, 0], plain(images))


@given(st.integers(1, 4), st.integers(2, 30), st.floats(0, 0.99))
def test_row_i_of_each_member_has_image_i_in_that_members_input(member_count, image_count, input_repetition):
    pixels = torch.arange(float(image_count))
    features = create_identity_mimo(member_count, input_repetition)(pixels.view(-1, 1, 1, 1))
    assert_close(features.diagonal(dim1=1, dim2=2), pixels[:, None].expand(-1, member_count))


@pytest.mark.parametrize("input_repetition", [0.0, 0.6])
def test_inputs_are_independent_except_for_the_repeated_fraction(input_repetition):
    torch.manual_seed(0)
    mimo, images = create_identity_mimo(2, input_repetition), torch.arange(2000.0).view(-1, 1, 1, 1)
    inputs = mimo(images)[:, 0]
    assert (inputs[:, 0] == inputs[:, 1]).float().mean() == pytest.approx(input_repetition, abs=0.005)
    assert inputs.T.corrcoef()[0, 1].item() == pytest.approx(input_repetition, abs=0.06)
    assert_close(mimo.eval()(images), images.view(-1, 1, 1).expand(-1, 2, 2))
