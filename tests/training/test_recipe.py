from dataclasses import replace
from functools import partial

import pytest
import torch
from torch import nn, optim
from torch.testing import assert_close

from uq_bench.core.errors import UserError
from uq_bench.training.recipe import Recipe

RECIPE = Recipe("sgd", 0.1, 0.9, 0.01, 128, 160, "steps", [0.5, 0.75], 5 / 160, None)


def test_milestones_and_warm_up_are_fractions_of_the_training():
    rates = RECIPE.lr * RECIPE.compute_lr_factors(160)[[0, 5, 79, 80, 119, 120]]
    assert rates.tolist() == pytest.approx([0.01, 0.1, 0.1, 0.01, 0.01, 0.001])


def test_torch_scheduler_spans_the_steps_after_the_warm_up():
    recipe = replace(RECIPE, schedule=partial(optim.lr_scheduler.CosineAnnealingLR), warmup=0.2)
    expected = (1 + torch.cos(torch.pi * torch.arange(80, dtype=torch.float64) / 80)) / 2
    assert_close(recipe.compute_lr_factors(100)[20:], expected)


def test_scheduler_that_reads_a_metric_is_rejected():
    with pytest.raises(UserError, match="only the step number"):
        replace(RECIPE, schedule=partial(optim.lr_scheduler.ReduceLROnPlateau)).compute_lr_factors(10)


def test_unset_optimizer_options_default_to_recipe_values():
    recipe = replace(RECIPE, optimizer=partial(optim.AdamW, betas=(0.5, 0.6)))
    [group] = recipe.create_optimizer([nn.Parameter(torch.ones(1))]).param_groups
    assert (group["lr"], group["weight_decay"], group["betas"]) == (0.1, 0.01, (0.5, 0.6))
