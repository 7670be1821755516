from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from uq_bench.training.recipe import Recipe
from uq_bench.training.schemes.cyclical import CyclicalTraining
from uq_bench.training.schemes.sghmc import SghmcTraining

RECIPE = Recipe("sgd", 1.0, 0.9, 0.0, 8, 40, "linear", [], 0.0, None)
SGHMC_OPTIONS = {"cycles": 2, "lr": 0.1, "friction": 0.1, "temperature": 1, "samples_per_cycle": 3}


@given(cycles=st.integers(1, 7), epochs=st.integers(1, 12), epoch_step_count=st.integers(1, 9))
def test_the_schedule_equals_torchs_warm_restarts(cycles, epochs, epoch_step_count):
    recipe = CyclicalTraining(cycles=cycles).adapt_recipe(replace(RECIPE, epochs=epochs), 100)
    assert epochs <= recipe.epochs < epochs + cycles
    step_count, optimizer = recipe.epochs * epoch_step_count, torch.optim.SGD([nn.Parameter()], 1.0)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(optimizer, step_count // cycles)
    for factor in recipe.compute_lr_factors(step_count).tolist():
        assert factor == pytest.approx(scheduler.get_last_lr()[0], abs=1e-9)
        optimizer.step()
        scheduler.step()


def test_only_the_first_cycle_warms_up():
    recipe = CyclicalTraining(cycles=4).adapt_recipe(replace(RECIPE, warmup=0.5), 100)
    first, second, *_ = recipe.compute_lr_factors(40).split(10)
    assert (first / second).tolist() == pytest.approx([0.1, 0.28, 0.46, 0.64, 0.82, *[1] * 5])


@pytest.mark.parametrize(
    ("scheme", "expected_epochs"),
    [
        (CyclicalTraining(cycles=3), [14, 28, 42]),
        (SghmcTraining(exploration=0.5, **SGHMC_OPTIONS), [18, 19, 20, 38, 39, 40]),
        (SghmcTraining(exploration=0.9, **SGHMC_OPTIONS), [19, 20, 39, 40]),
    ],
)
def test_snapshots_hold_the_weights_and_statistics_at_the_end_of_each_cycle(scheme, expected_epochs):
    network, state, recipe = nn.BatchNorm1d(1), {}, scheme.adapt_recipe(RECIPE, 100)
    for epoch in range(1, recipe.epochs + 1):
        nn.init.constant_(network.weight, epoch)
        network.running_mean.fill_(-epoch)
        scheme.collect_state(network, state, epoch, recipe)
    assert state["weights"][:, 0].tolist() == expected_epochs
    assert_close(state["statistics"][:, 0], -state["weights"][:, 0])
