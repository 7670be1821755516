"""The Laplace paper's results, on random binary ReLU networks. z is the logit after the probit link."""

import math
from itertools import pairwise

import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from torch import nn
from torch.func import jacrev
from torch.testing import assert_close

FAR_SCALE = 1e9
ROUNDING_FACTOR = 1 + 1e-6
CASES = st.fixed_dictionaries(
    {
        "seed": st.integers(0, 2**31),
        "widths": st.lists(st.integers(4, 7), min_size=1, max_size=3),
        "inputs": st.integers(1, 3),
        "bias": st.booleans(),
    }
)
TAUS = st.floats(-2, 2).map(lambda exponent: 10**exponent)


def create_relu_network(factory, seed, widths, inputs, bias, classes=2):
    """Return a network, a training split, and points along whose rays the features are unbounded."""
    torch.manual_seed(seed)
    backbone = nn.Sequential(nn.Flatten())
    for sizes in pairwise([inputs, *widths]):
        backbone.extend([nn.Linear(*sizes, bias=bias), nn.ReLU()])
    network = factory.create_network(backbone, (inputs, 1, 1), classes).double().requires_grad_(False)
    if not bias:
        network.head.bias = None
    images, points = torch.randn(2, 16, inputs, 1, 1).double()
    points = points[network.extract_features(FAR_SCALE * points).norm(dim=1) > 1e-4 * FAR_SCALE]
    assume(len(points))
    return network, factory.create_split(images, [0] * 16), points


def fit_laplace(factory, method, network, train, tau):
    return factory.fit_predictor(method, [network], train, prior_precision=tau, link="probit")


def compute_z(predictor, points):
    return predictor(points).log_probs.diff()[:, 0]


@pytest.mark.parametrize("method", ["llla", "isotropic", "dla", "kfla"])
@given(CASES, TAUS)
def test_the_decision_boundary_is_unchanged(factory, method, case, tau):
    """Proposition 2.2."""
    network, train, points = create_relu_network(factory, **case)
    points = torch.cat([0 * points, points, 100 * points])
    assert torch.equal(
        compute_z(fit_laplace(factory, method, network, train, tau), points).sign(),
        network(points)[:, 0].sign(),
    )


@given(CASES, TAUS)
def test_far_ood_confidence_is_bounded_for_the_last_layer(factory, inspector, case, tau):
    """Theorem 2.4."""
    network, train, points = create_relu_network(factory, **case)
    predictor = fit_laplace(factory, "llla", network, train, tau)
    min_variance = 1 / torch.linalg.eigvalsh(inspector.compute_precision(predictor, tau)).max()
    limit = compute_z(predictor, FAR_SCALE * points)
    assert_close(compute_z(predictor, 10 * FAR_SCALE * points), limit, atol=1e-4, rtol=1e-4)
    assert (
        limit.abs().max()
        <= ROUNDING_FACTOR * network.head.weight.norm() / (math.pi / 8 * min_variance).sqrt()
    )


@pytest.mark.parametrize("method", ["dla", "kfla"])
@given(CASES, TAUS)
def test_far_ood_confidence_is_bounded_for_all_layers(factory, dense, inspector, method, case, tau):
    """Theorem 2.3. Far along a ray the network is uᵀx + c, and J is the Jacobian of u in the weights."""
    network, train, points = create_relu_network(factory, **case)
    predictor, far = fit_laplace(factory, method, network, train, tau), FAR_SCALE * points[:1]
    _, weights = dense.create_logit_function(network, predictor.get_weights(), far)

    def compute_slope(weights):
        return jacrev(lambda x: dense.create_logit_function(network, predictor.get_weights(), x)[0](weights))(
            far
        ).flatten()

    jacobian, precision, x = (
        jacrev(compute_slope)(weights),
        inspector.compute_precision(predictor, tau),
        points[0].flatten(),
    )
    limit = (compute_slope(weights) @ x).abs() / (
        math.pi / 8 * x @ jacobian @ precision.inverse() @ jacobian.T @ x
    ).sqrt()
    min_variance = 1 / torch.linalg.eigvalsh(precision).max()
    bound = (
        compute_slope(weights).norm()
        / torch.linalg.svdvals(jacobian).min()
        / (math.pi / 8 * min_variance).sqrt()
    )
    assert_close(compute_z(predictor, far).abs()[0], limit, atol=1e-4, rtol=1e-4)
    assert compute_z(predictor, far).abs() <= bound + 1e-4


@pytest.mark.parametrize("method", ["llla", "dla", "kfla"])
@given(CASES, TAUS)
def test_without_biases_confidence_approaches_its_limit_from_below(factory, method, case, tau):
    """Theorems 2.3 and 2.4, second part."""
    network, train, points = create_relu_network(factory, **case | {"bias": False})
    rays = torch.tensor([0.1, 1, 10, 1000, FAR_SCALE]).view(-1, 1, 1, 1, 1) * points
    magnitudes = (
        compute_z(fit_laplace(factory, method, network, train, tau), rays.flatten(0, 1)).abs().view(5, -1)
    )
    assert (magnitudes[:-1] <= ROUNDING_FACTOR * magnitudes[1:]).all()


@pytest.mark.parametrize("method", ["llla", "dla", "kfla"])
@given(CASES)
def test_confidence_decreases_with_prior_variance(factory, dense, inspector, method, case):
    """Propositions 2.5 and A.4, with the limit that their proof gives."""
    network, train, points = create_relu_network(factory, **case)
    predictor, magnitudes = fit_laplace(factory, method, network, train, 1.0), []
    for variance in (1e-12, 1e-2, 1, 1e2, 1e9):
        predictor.keep({"prior_precision": 1 / variance})
        magnitudes.append(compute_z(predictor, points).abs())
    f = network(points)[:, 0].abs()
    assert_close(magnitudes[0], f)
    assert all((wider < narrower).all() for narrower, wider in pairwise(magnitudes))

    gradients = dense.compute_jacobian(network, predictor.get_weights(), points)[:, 0]
    largest = torch.linalg.eigvalsh(inspector.compute_precision(predictor, 1e-9)).max()
    assert (
        magnitudes[-1] <= ROUNDING_FACTOR * f / (1 + math.pi / 8 * gradients.square().sum(1) / largest).sqrt()
    ).all()


@given(CASES, st.integers(2, 5))
def test_vanilla_far_ood_confidence_tends_to_one(factory, case, classes):
    network, _, points = create_relu_network(factory, **case, classes=classes)
    assert factory.fit_predictor("vanilla", [network])(FAR_SCALE * points).probs.amax(1).min() > 1 - 1e-9
