"""Context managers and inputs for running a model without side effects."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import Tensor, nn


def disable_compilation() -> AbstractContextManager[object]:
    """Run `torch.compile` regions eagerly, because a cached graph ignores hooks added after tracing."""
    # Importing torch._dynamo takes seconds, and no compiled region exists before that import.
    if "torch._dynamo" not in sys.modules or torch.compiler.is_exporting():
        return nullcontext()
    return torch.compiler.set_stance("force_eager")


@contextmanager
def use_seed(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the default generators of the CPU and of `device`, and restore their states on exit."""
    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        torch.default_generator.manual_seed(seed)
        if device.type != "cpu":
            with torch.accelerator.device_index(device.index):
                torch.get_device_module(device).manual_seed(seed)
        yield


@contextmanager
def use_training_flag(modules: Iterable[nn.Module], training: bool) -> Iterator[None]:
    """Set `training` on exactly these modules, without recursion and without calling `train()`."""
    previous_flags = {module: module.training for module in modules}
    try:
        for module in previous_flags:
            module.training = training
        yield
    finally:
        for module, flag in previous_flags.items():
            module.training = flag


@contextmanager
def preserve_state(model: nn.Module, *, include_parameters: bool) -> Iterator[None]:
    """Replace the tensors of `model` with temporary copies, and restore all module attributes on exit."""
    attributes = {module: dict(vars(module)) for module in model.modules()}
    try:
        for module in attributes:
            vars(module)["_buffers"] = {
                name: None if buffer is None else buffer.clone() for name, buffer in module._buffers.items()
            }
            if include_parameters:
                vars(module)["_parameters"] = {
                    name: None if parameter is None else nn.Parameter(parameter.detach().clone(), False)
                    for name, parameter in module._parameters.items()
                }
        yield
    finally:
        for module, previous in attributes.items():
            vars(module).clear()
            vars(module).update(previous)


def create_probe_inputs(template: Tensor, count: int) -> Tensor:
    """Create `count` inputs shaped like the rows of `template`: uniform noise, or zeros for integers."""
    shape = (count, *template.shape[1:])
    if not template.is_floating_point():
        return template.new_zeros(shape)
    return torch.rand(shape, generator=torch.Generator().manual_seed(0)).to(template)


def are_outputs_close(actual: Tensor, expected: Tensor, epsilon: float = 0.0) -> bool:
    """Compare up to rounding. `epsilon` is that of the least precise dtype that the model computes in."""
    if actual.shape != expected.shape:
        return False
    tolerance = max(1e-3, 8 * epsilon) * float(expected.nan_to_num(0, 0, 0).abs().max()) + 1e-6
    return torch.allclose(actual.double(), expected.double(), rtol=0, atol=tolerance, equal_nan=True)
