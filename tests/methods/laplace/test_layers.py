"""The optimised convolution statistics against unfolded patches, which test_all_layers.py verifies."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from uq_bench.methods.laplace.activations import LayerActivations
from uq_bench.methods.laplace.layers import Convolution, compute_gram

PAIRS = st.tuples(st.integers(1, 3), st.integers(1, 3))


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@given(
    kernel=PAIRS,
    stride=PAIRS,
    dilation=PAIRS,
    padding=PAIRS | st.sampled_from(["valid", "same"]),
    mode=st.sampled_from(["zeros", "circular"]),
    groups=st.integers(1, 2),
    bias=st.booleans(),
    windows=st.integers(1, 2),
    calls=st.integers(1, 2),
    channels=st.sampled_from([1, 3, 16]),
    height=st.sampled_from([7, 60]),  # on each side of MAX_UNFOLDED_POSITIONS
)
def test_gram_and_jacobians_match_unfolded_patches(
    kernel, stride, dilation, padding, mode, groups, bias, windows, calls, channels, height
):
    torch.manual_seed(0)
    stride = 1 if padding == "same" else stride
    conv = nn.Conv2d(channels * groups, 3 * groups, kernel, stride, padding, dilation, groups, bias, mode)
    inputs = [torch.randn(3 * windows, conv.in_channels, height + call, 9) for call in range(calls)]
    activations = LayerActivations(
        Convolution("conv", conv), inputs, [torch.randn_like(conv(images)) for images in inputs], 3
    )
    patches = activations.stack_inputs()
    assert_close(
        activations.compute_input_gram(),
        torch.einsum("gnpi,gnpj->gij", patches, patches),
        rtol=1e-4,
        atol=1e-3,
    )
    assert_close(activations.compute_jacobians(), activations.gradients.mT @ patches, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("width", [5, 256, 601])
def test_the_gram_matrix_matches_the_dense_product(width):
    vectors = torch.randn(2, 3, 4, width, dtype=torch.float64)
    assert_close(compute_gram(vectors), torch.einsum("gnpi,gnpj->gij", vectors, vectors))
