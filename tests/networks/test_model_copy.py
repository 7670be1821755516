"""Models whose `forward` references the original modules in ways that `copy.deepcopy` shares."""

import weakref
from copy import deepcopy
from functools import partial, wraps
from types import MethodType

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import uq_bench
from uq_bench import UserError


def wrap_in_closure(module):
    forward = module.forward
    module.forward = lambda inputs: forward(inputs)


def wrap_in_default_argument(module):
    module.forward = lambda inputs, forward=module.forward: forward(inputs)


def wrap_in_weak_reference(module):
    module.forward = partial(lambda reference, x: nn.Sequential.forward(reference(), x), weakref.ref(module))


def wrap_in_bound_method(module):
    forward = module.forward
    module.forward = MethodType(wraps(forward)(lambda self, inputs: forward(inputs)), module)


def wrap_in_hook(module):
    module.register_forward_hook(lambda _, inputs, output: output + module[1](output))


def wrap_in_compile(module):
    module.forward = torch.compile(module.forward, backend="eager")


def create_model():
    torch.manual_seed(0)
    encoder = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.5))
    return nn.Sequential(encoder, nn.Linear(8, 3))


@pytest.mark.parametrize(
    "wrap",
    [
        wrap_in_closure,
        wrap_in_default_argument,
        wrap_in_weak_reference,
        wrap_in_bound_method,
        wrap_in_hook,
        wrap_in_compile,
    ],
)
def test_wrapped_forward_runs_on_the_copy(wrap):
    model, images = create_model(), torch.randn(12, 4)
    wrap(model[0])
    expected_state = deepcopy(model.state_dict())
    predictor = uq_bench.fit("vanilla", model, val=[(images, torch.zeros(12))])
    probs = predictor(images).probs
    assert_close(model.state_dict(), expected_state, atol=0, rtol=0)
    assert all(module.training for module in model.modules())
    with torch.compiler.set_stance("force_eager"):
        assert_close(probs, model.eval()(images).softmax(1))
    nn.init.zeros_(model[0][0].weight)
    assert torch.equal(predictor(images).probs, probs)


@pytest.mark.parametrize("has_loader", [True, False])
@pytest.mark.parametrize(("requires_grad", "message"), [(True, "global variable"), (False, "train mode")])
def test_global_reference_is_rejected_without_side_effects(has_loader, requires_grad, message, monkeypatch):
    model, images = create_model().requires_grad_(requires_grad), torch.randn(12, 4)
    monkeypatch.setitem(globals(), "GLOBAL_FORWARD", model[0].forward)
    model[0].forward = lambda inputs: globals()["GLOBAL_FORWARD"](inputs)
    expected_state = deepcopy(model.state_dict())
    with pytest.raises(UserError, match=message):
        uq_bench.fit("vanilla", model, val=[(images, torch.zeros(12))] if has_loader else None)(images)
    assert_close(model.state_dict(), expected_state, atol=0, rtol=0)
