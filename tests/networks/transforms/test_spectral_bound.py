from copy import deepcopy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from uq_bench.core.errors import UserError
from uq_bench.networks.network import Network
from uq_bench.networks.transforms.spectral_bound import GRID_SIZE, SpectralBound, estimate_spectral_norm
from uq_bench.networks.weights import load_weights


@given(
    kernel=st.integers(1, 3), stride=st.integers(1, 2), dilation=st.integers(1, 2), groups=st.integers(1, 2)
)
def test_the_estimate_is_the_norm_of_the_convolution_operator(kernel, stride, dilation, groups):
    torch.manual_seed(0)
    layer = nn.Conv2d(2, 2, kernel, stride, 0, dilation, groups, bias=False).requires_grad_(False)
    SpectralBound(layer, bound=1.0)
    size = stride * (GRID_SIZE - 1) + dilation * (kernel - 1) + 1
    matrix = layer(torch.eye(2 * size**2).view(-1, 2, size, size)).flatten(1)
    estimates = [estimate_spectral_norm(layer) for _ in range(40)]
    assert 0.95 < estimates[-1] / torch.linalg.svdvals(matrix)[0] < 1.0001


def test_training_rescales_only_trainable_layers_above_the_bound():
    backbone = nn.Sequential(*(nn.Linear(5, 5) for _ in range(4)))
    for layer, factor in zip(backbone, (20, 0.5, 0, 20), strict=True):
        layer.weight.data *= factor
    backbone[3].requires_grad_(False)
    initial, bounded = deepcopy(backbone), SpectralBound(backbone, bound=2.0)
    sum(bounded(torch.randn(3, 5)).sum() for _ in range(50)).backward()
    assert all(map(torch.equal, backbone.parameters(), initial.parameters()))
    expected = [2 / torch.linalg.svdvals(initial[0].weight)[0].item(), 1, 1, 1]
    assert [layer.spectral_scale.item() for layer in backbone] == pytest.approx(expected, rel=1e-4)
    initial[0].weight.data *= expected[0]
    inputs = torch.randn(3, 5)
    for model in (backbone, initial):
        nn.init.ones_(model[2].weight)  # or the output would not depend on the first layer
    assert_close(bounded.eval()(inputs), initial(inputs), atol=1e-3, rtol=1e-4)
    assert all(buffer.isfinite().all() for buffer in bounded.buffers())


def test_inference_changes_no_state():
    bounded = SpectralBound(nn.Linear(5, 5), bound=0.01)
    expected = deepcopy(bounded.state_dict())
    bounded.eval()(torch.randn(3, 5))
    with torch.no_grad():
        bounded.train()(torch.randn(3, 5))
    assert_close(bounded.state_dict(), expected, atol=0, rtol=0)


def test_a_checkpoint_of_the_plain_backbone_loads(build_network, tmp_path):
    source, target = (build_network("lenet", (1, 8, 8), hidden=8) for _ in range(2))
    torch.save(source.state_dict(), tmp_path / "weights.pt")
    network = Network((1, 8, 8), SpectralBound(target.backbone, bound=3.0), lambda _: target.head).eval()
    load_weights(network, tmp_path / "weights.pt")
    images = torch.rand(2, 1, 8, 8)
    assert_close(network(images), source(images))


def test_a_backbone_without_weight_layers_is_rejected():
    with pytest.raises(UserError, match="spectral bound"):
        SpectralBound(nn.Flatten(), bound=1.0)
