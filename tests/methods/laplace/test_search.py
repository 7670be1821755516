import math
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from uq_bench.core.errors import UserError
from uq_bench.methods.laplace.search import PriorSearch

SEARCH = PriorSearch(min_tau=1e-4, max_tau=1e4, step=1, step_divisor=2, refinement_count=6)


def create_loss(centre, nan_below=0):
    return lambda taus: [math.nan if tau < nan_below else abs(math.log10(tau) - centre) for tau in taus]


@given(st.floats(-6, 6), st.sampled_from([(2, 6), (8, 2)]))
def test_search_finds_the_minimum_within_bounds(centre, rounds):
    tau = PriorSearch(1e-4, 1e4, 1, *rounds).minimize_loss(create_loss(centre))
    assert math.log10(tau) == pytest.approx(min(max(centre, -4), 4), abs=1 / 127)


def test_no_precision_is_evaluated_twice():
    evaluated = []
    SEARCH.minimize_loss(lambda taus: evaluated.extend(taus) or create_loss(0.3)(taus))
    assert len(set(evaluated)) == len(evaluated) == 9 + 2 * 6


def test_find_active_bound_identifies_lower_and_upper_bounds():
    assert [
        SEARCH.find_active_bound(SEARCH.minimize_loss(create_loss(centre))) for centre in (-9, 3.9, 9)
    ] == ["lower", None, "upper"]


def test_loss_exception_propagates():
    with pytest.raises(ZeroDivisionError):
        SEARCH.minimize_loss(lambda taus: [1 / (tau - 1) for tau in taus])


def test_nan_loss_raises_user_error():
    with pytest.raises(UserError, match=r"NaN at a precision of 0\.01"):
        SEARCH.minimize_loss(create_loss(1, nan_below=0.05))


def test_may_overflow_tolerates_nan_except_at_max_tau():
    sampled = replace(SEARCH, may_overflow=True)
    assert sampled.minimize_loss(create_loss(1, nan_below=0.05)) == pytest.approx(10)
    with pytest.raises(UserError, match="NaN at a precision of 10000"):
        sampled.minimize_loss(create_loss(1, nan_below=math.inf))
