import math

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from uq_bench.core.errors import UserError
from uq_bench.methods.laplace.all_layers import SEARCHES
from uq_bench.methods.laplace.laplace import Laplace
from uq_bench.methods.laplace.surrogate import LogitSurrogate
from uq_bench.methods.prediction import from_samples


def create_surrogate(sample_count=6, nan_below=0.0):
    """Return the surrogate of a linear model without curvature, whose logits are linear in 1/√τ."""
    network_logits, noise = torch.randn(30, 3).double(), torch.randn(sample_count, 30, 3).double()

    def sample_logits(tau, indices):
        scale = math.nan if tau < nan_below else tau**-0.5
        return network_logits + scale * noise[indices.start : indices.stop]

    return LogitSurrogate(network_logits, sample_logits, sample_count)


@pytest.mark.parametrize("tau", [0.1, 1.0, 7.0, 1e4])
def test_interpolation_is_exact_for_a_linear_model(tau):
    surrogate = create_surrogate()
    surrogate.add_knot(1.0)
    surrogate.add_knot(100.0)
    assert_close(surrogate.interpolate_logits(tau), surrogate.sample_logits(tau, range(6)))


def test_overflow_at_a_knot_excludes_only_smaller_precisions():
    surrogate = create_surrogate(nan_below=5)
    surrogate.add_knot(1.0)
    surrogate.add_knot(100.0)
    assert surrogate.interpolate_logits(0.5).isnan().all()
    assert_close(surrogate.interpolate_logits(10.0), surrogate.sample_logits(10.0, range(6)))


@pytest.mark.parametrize("sample_count", [1, 2, 3, 20])
def test_find_tau_returns_the_exact_prediction_of_all_samples(sample_count):
    surrogate = create_surrogate(sample_count)
    expected_probs = surrogate.network_logits.softmax(1)

    def select_tau(search, predict):
        return search.find_min_tau(lambda tau: (predict(tau).exp() - expected_probs).abs().mean() < 0.01)

    def predict_exactly(tau):
        return from_samples(surrogate.sample_logits(tau, range(sample_count))).log_probs

    tau, log_probs = surrogate.find_tau(SEARCHES["mc"], select_tau)
    assert_close(log_probs, predict_exactly(tau))
    assert 1 <= tau / select_tau(SEARCHES["mc"], predict_exactly) < 1.5


def test_nan_at_every_precision_raises_user_error():
    def select_tau(search, predict):
        return search.minimize_loss(lambda taus: [-predict(tau).mean().item() for tau in taus])

    with pytest.raises(UserError, match="NaN at a precision"):
        create_surrogate(nan_below=math.inf).find_tau(SEARCHES["mc"], select_tau)


@pytest.mark.parametrize("method", ["dla", "kfla"])
@pytest.mark.parametrize(("rule", "max_pass_count"), [("widest_temperature", 70), ("val_nll", 120)])
def test_search_matches_the_nll_of_the_exact_search_with_fewer_passes(
    factory, create_problem, monkeypatch, method, rule, max_pass_count
):
    backbone = nn.Sequential(nn.Flatten(), nn.Linear(6, 16), nn.ReLU())
    network, train, val = create_problem(backbone, (6, 1, 1), 4, count=300)

    def fit_and_measure():
        initial_count = network.pass_counter.count
        predictor = factory.fit_predictor(method, [network], train, val, prior_precision=rule)
        pass_count = network.pass_counter.count - initial_count - len(train) - len(val)
        return pass_count, F.nll_loss(predictor(val.images).log_probs, torch.tensor(val.labels)).item()

    pass_count, nll = fit_and_measure()
    monkeypatch.setattr(Laplace, "uses_surrogate", False)
    exact_pass_count, exact_nll = fit_and_measure()
    assert pass_count <= max_pass_count * len(val) < exact_pass_count
    assert nll <= 1.01 * exact_nll
