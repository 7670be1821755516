from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

import uq_bench
from uq_bench import UserError


class Lambda(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, inputs):
        return self.function(inputs)


class LossyCopy(nn.Linear):
    def __deepcopy__(self, memo):
        return nn.Linear(4, 3)


class MaxNormLinear(nn.Linear):
    def forward(self, inputs):
        self.weight.data.renorm_(2, 0, 0.1)
        self.last_inputs = inputs
        return super().forward(inputs)


@pytest.fixture
def loader():
    torch.manual_seed(0)
    return [(torch.randn(12, 4), torch.arange(12) % 3)]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x + torch.randn_like(x), "different outputs for the same images"),
        (lambda x: x - x.mean(0), "other images in its batch"),
        (lambda x: x + torch.arange(len(x))[:, None], "or on their order"),
        (lambda x: x.mean(0), "one row of logits for each image"),
        (lambda x: x[:, :, None].expand(-1, -1, 2), "one row of logits for each image"),
        (lambda x: x.argmax(1), "floating-point logits"),
        (lambda x: (x.softmax(1) + (2 * x).softmax(1)) / 2, "ends in a softmax"),
        (lambda x: (2 * x).sigmoid(), "ends in a sigmoid"),
    ],
)
def test_invalid_outputs_are_rejected(loader, function, message):
    with pytest.raises(UserError, match=message):
        uq_bench.fit("vanilla", nn.Sequential(nn.Linear(4, 3), Lambda(function)), val=loader)


def test_copy_with_different_outputs_is_rejected(loader):
    with pytest.raises(UserError, match="copy of the model gives a different output"):
        uq_bench.fit("vanilla", LossyCopy(4, 3), val=loader)


def test_validation_changes_neither_the_model_nor_the_random_state(loader):
    model = MaxNormLinear(4, 3)
    expected_state, random_state = deepcopy(model.state_dict()), torch.get_rng_state()
    uq_bench.fit("vanilla", model, val=loader)
    assert_close(model.state_dict(), expected_state, atol=0, rtol=0)
    assert not hasattr(model, "last_inputs")
    assert torch.equal(torch.get_rng_state(), random_state)


@pytest.mark.parametrize(("method", "options"), [("vanilla", {}), ("llla", {"prior_precision": 1e12})])
def test_dropout_that_ignores_eval_mode_is_disabled(loader, method, options, tmp_path):
    model = nn.Sequential(nn.Linear(4, 8), Lambda(lambda x: F.dropout(x, 0.5)), nn.Linear(8, 3))
    images = loader[0][0]
    expected = model[2](model[0](images)).softmax(1)
    predictor = uq_bench.fit(method, model, loader, **options)
    assert_close(predictor(images).probs, expected)
    predictor.save(tmp_path / "predictor")
    assert_close(uq_bench.load(tmp_path / "predictor", model)(images).probs, expected)
