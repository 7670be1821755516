"""Label smoothing, focal loss and LogitNorm against independent formulas."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F
from torch.testing import assert_close
from torchvision.ops import sigmoid_focal_loss

from uq_bench.training.objectives.focal import Focal
from uq_bench.training.objectives.label_smoothing import LabelSmoothing
from uq_bench.training.objectives.logit_norm import LogitNorm
from uq_bench.training.objectives.objective import NetworkOutput

LOGITS = 2 * torch.randn(12, 4, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
LABELS = torch.arange(12) % 4
TARGETS = F.one_hot(LABELS).double()
OBJECTIVES = [
    LabelSmoothing(smoothing=0.1),
    Focal(gamma=0.5, adaptive=False),
    Focal(gamma=3.0, adaptive=True),
    LogitNorm(temperature=0.04),
]
quick = settings(max_examples=20, deadline=None, derandomize=True)


def compute_loss(objective, logits, targets=TARGETS):
    return objective.compute_loss(NetworkOutput(logits, logits, logits[:0]), targets, None)


@quick
@given(smoothing=st.floats(0, 0.99))
def test_label_smoothing_matches_torch(smoothing):
    expected = F.cross_entropy(LOGITS, LABELS, label_smoothing=smoothing)
    assert_close(compute_loss(LabelSmoothing(smoothing=smoothing), LOGITS), expected)


@quick
@given(gamma=st.floats(0, 5))
def test_focal_loss_of_one_logit_matches_torchvision(gamma):
    logits, labels = LOGITS[:, :1], LABELS % 2
    expected = sigmoid_focal_loss(logits[:, 0], labels.double(), alpha=-1, gamma=gamma, reduction="mean")
    assert_close(
        compute_loss(Focal(gamma=gamma, adaptive=False), logits, F.one_hot(labels).double()), expected
    )


def test_adaptive_focal_loss_raises_gamma_for_improbable_labels():
    probs = LOGITS.softmax(1)[torch.arange(12), LABELS]
    assert 0 < (probs < 0.2).sum() < 12
    expected = torch.stack([-((1 - prob) ** (5 if prob < 0.2 else 3)) * prob.log() for prob in probs]).mean()
    assert_close(compute_loss(Focal(gamma=3.0, adaptive=True), LOGITS), expected)


@quick
@given(scale=st.floats(0.5, 1000))
def test_logit_norm_is_the_cross_entropy_of_unit_logits_at_any_scale(scale):
    expected = F.cross_entropy(F.normalize(LOGITS) / 0.04, LABELS)
    assert_close(compute_loss(LogitNorm(temperature=0.04), scale * LOGITS), expected, rtol=1e-6, atol=0)


def test_logit_norm_rejects_two_classes_before_training(get_error_message):
    assert "at least 3 classes" in get_error_message("objective=logit_norm", "dataset.classes=[3,8]")


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_loss_is_linear_in_the_targets_and_averages_the_members(objective):
    other_targets = TARGETS.roll(1, 0)
    expected = 0.3 * compute_loss(objective, LOGITS) + 0.7 * compute_loss(objective, LOGITS, other_targets)
    assert_close(compute_loss(objective, LOGITS, 0.3 * TARGETS + 0.7 * other_targets), expected)
    expected = (compute_loss(objective, LOGITS) + compute_loss(objective, -LOGITS)) / 2
    assert_close(compute_loss(objective, torch.stack([LOGITS, -LOGITS], dim=1), TARGETS[:, None]), expected)


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("scale", [0, 1e4])
def test_gradients_are_finite_for_zero_and_saturated_logits(objective, scale):
    logits = (scale * LOGITS.float()).requires_grad_()
    compute_loss(objective, logits, TARGETS.float()).backward()
    assert logits.grad.isfinite().all() and logits.grad.any()
