import pytest
import torch
from scipy.linalg import fractional_matrix_power
from torch.testing import assert_close

from uq_bench.methods.laplace.curvature import (
    TRUNCATION_TOLERANCE,
    Full,
    Kronecker,
    TruncatedKronecker,
    decompose_factors,
    decompose_psd,
)

PRECISION = torch.tensor([[2.0, 1], [1, 1]])


def create_full():
    values, vectors = decompose_psd(PRECISION, torch.float32)
    return Full(values.view(1, 1, 2), vectors)


def create_kronecker(outputs, inputs):
    return Kronecker(**decompose_factors(outputs[None], inputs[None], 1, torch.float32), damping="exact")


@pytest.mark.parametrize(
    "curvature",
    [create_full(), create_kronecker(torch.eye(1), PRECISION), create_kronecker(PRECISION, torch.eye(1))],
    ids=["full", "inputs", "outputs"],
)
def test_samples_have_the_inverse_of_the_precision_as_their_covariance(curvature):
    generator, tau = torch.Generator().manual_seed(0), torch.tensor(0.0)
    draws = torch.stack(
        [curvature.scale_noise(curvature.draw_noise(tau, generator), tau).flatten() for _ in range(5000)]
    )
    assert_close(draws.T.cov(), torch.tensor([[1.0, -1], [-1, 2]]), atol=0.12, rtol=0)


@pytest.mark.parametrize(
    "curvature",
    [create_full(), create_kronecker(torch.eye(1), PRECISION), create_kronecker(PRECISION, torch.eye(1))],
)
def test_a_sample_is_the_symmetric_root_of_the_covariance_times_the_noise(curvature):
    """That root is unique, so the solver's choice of eigenvectors cannot change a sample."""
    tau, noise = torch.tensor(0.5), torch.randn(2, generator=torch.Generator().manual_seed(0))
    actual = curvature.scale_noise(curvature.draw_noise(tau, torch.Generator().manual_seed(0)), tau)
    root = fractional_matrix_power((PRECISION + tau * torch.eye(2)).numpy(), -0.5)
    assert_close(actual.flatten(), torch.tensor(root).float() @ noise)


def test_zero_eigenvalues_do_not_round_below_zero():
    vectors = torch.randn(20, 2)
    assert torch.linalg.eigvalsh((vectors @ vectors.T).double()).min() < 0
    assert decompose_psd(vectors @ vectors.T, torch.float32)[0].min() == 0


def create_decaying_factor(size):
    """Return two groups of PSD matrices with different power-law spectra and a null space."""
    vectors = torch.linalg.qr(torch.randn(2, size, size).double()).Q[..., :-10]
    values = torch.arange(1, size - 9).double() ** torch.tensor([[-2.0], [-3.0]])
    return 100 * (vectors * values[:, None]) @ vectors.mT


@pytest.mark.parametrize("shape", [(150, 200), (200, 150)])
@pytest.mark.parametrize(("tau", "is_truncated"), [(0.01, False), (10.0, True), (1e9, True)])
def test_truncated_samples_match_full_rank_samples_in_every_direction(shape, tau, is_truncated):
    tensors = decompose_factors(*map(create_decaying_factor, shape), 1, torch.float64)
    full_rank, truncated = (
        Kronecker(**tensors, damping="exact"),
        TruncatedKronecker(**tensors, damping="exact"),
    )
    tau = torch.tensor(tau).double()
    expected, actual = (
        curvature.scale_noise(curvature.draw_noise(tau, torch.Generator().manual_seed(0)), tau)
        for curvature in (full_rank, truncated)
    )
    assert torch.equal(actual, expected) != is_truncated
    assert_close(*map(full_rank.to_eigenbasis, (actual, expected)), rtol=TRUNCATION_TOLERANCE / 2, atol=1e-12)


def test_truncated_samples_do_not_depend_on_the_eigenbasis():
    tensors = decompose_factors(create_decaying_factor(150), create_decaying_factor(200), 1, torch.float64)
    vectors = tensors["input_vectors"] * torch.randn(200).sign()
    vectors[..., :10] = vectors[..., :10] @ torch.linalg.qr(torch.randn(10, 10).double()).Q  # the null space
    noise, tau = torch.randn(2, 150, 200).double(), torch.tensor(10.0).double()
    expected = TruncatedKronecker(**tensors, damping="exact").scale_noise(noise, tau)
    rotated = TruncatedKronecker(**tensors | {"input_vectors": vectors}, damping="exact")
    assert_close(rotated.scale_noise(noise, tau), expected)
