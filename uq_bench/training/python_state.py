"""Finds Python state that a training step changes, which a CUDA graph would freeze without an error."""

import random
import sys
from collections.abc import Iterable, Iterator
from numbers import Number

import numpy as np
import torch
from torch import Tensor

TRUSTED_PACKAGES = ("builtins", "abc", "torch", "uq_bench")
"""Their classes and modules hold no state that a step reads."""
MAX_DEPTH = 3


def snapshot_python_state(owners: Iterable[object], device: torch.device) -> dict[str, object]:
    """Return comparable values for the host's generators, and for the attributes of `owners`.

    That includes their classes, and the globals of the modules that define those.
    """
    state: dict[str, object] = {"random": random.getstate(), "numpy.random": _describe_numpy_state()}
    if device.type != "cpu":
        state["torch's CPU generator"] = torch.get_rng_state().numpy().tobytes()
    for index, owner in enumerate(owners):
        classes = [cls for cls in type(owner).__mro__ if not _is_trusted(cls)]
        modules = [sys.modules[cls.__module__] for cls in classes if cls.__module__ in sys.modules]
        for holder in (owner, *classes, *modules):
            prefix = getattr(holder, "__name__", f"{type(owner).__name__} {index}")
            for name, value in vars(holder).items():
                if not name.startswith("__"):
                    state.update(_describe_value(f"{prefix}.{name}", value, device, MAX_DEPTH))
    return state


def _describe_value(
    name: str, value: object, device: torch.device, depth: int
) -> Iterator[tuple[str, object]]:
    if isinstance(value, Tensor):
        # A replay repeats in-place work on the device, but neither rebinding nor work on the host.
        yield name, (id(value), value.data_ptr(), value.device != device and value.tolist())
    elif isinstance(value, torch.Generator):
        yield name, value.device.type == "cpu" and value.get_state().tolist()
    elif isinstance(value, Number | str | np.ndarray | np.random.Generator | random.Random | None):
        yield name, _describe_scalar(value)
    elif depth and isinstance(value, dict | list | tuple):
        yield name, len(value)
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _describe_value(f"{name}[{key!r}]", item, device, depth - 1)
    elif depth and not _is_trusted(type(value)) and not isinstance(value, torch.nn.Module):
        yield from _describe_value(name, getattr(value, "__dict__", None), device, depth - 1)


def _describe_scalar(value: object) -> object:
    if isinstance(value, np.random.Generator):
        return repr(value.bit_generator.state)
    if isinstance(value, random.Random):
        return value.getstate()
    return value.tobytes() if isinstance(value, np.ndarray) else repr(value)


def _describe_numpy_state() -> object:
    _, keys, *position = np.random.get_state()
    return np.asarray(keys).tobytes(), position


def _is_trusted(cls: type) -> bool:
    return str(cls.__module__).partition(".")[0] in TRUSTED_PACKAGES
