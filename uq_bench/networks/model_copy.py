"""A deep copy of a model that also redirects closures and weak references to the copied modules."""

import copy
import weakref
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any

from torch import Tensor, nn

from uq_bench.core.errors import UserError


def copy_model(model: nn.Module) -> nn.Module:
    """Return a copy whose parameters do not require gradients."""
    # deepcopy rejects non-leaf tensors, such as the weight that weight_norm or pruning computes.
    copy_cache: dict[int, Any] = {
        id(value): value.detach().clone()
        for module in model.modules()
        for value in vars(module).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    try:
        model_copy = copy.deepcopy(model, copy_cache)
    except (TypeError, RuntimeError) as error:
        raise UserError(f"The model must be copyable, but copy.deepcopy failed: {error}") from None
    copies = {key: value for key, value in copy_cache.items() if isinstance(value, nn.Module | Tensor)}
    rebinder = ReferenceRebinder(copies)
    for value in copies.values():
        if isinstance(value, nn.Module):
            vars(value).update({name: rebinder.rebind(item) for name, item in vars(value).items()})
        elif isinstance(value, nn.Parameter):
            value.requires_grad_(False)
    return model_copy


class ReferenceRebinder:
    """Replaces references that deepcopy shares, such as the closure of a wrapped `forward` or of a hook."""

    def __init__(self, copies: dict[int, Any]) -> None:
        self.replacements = dict(copies)
        self.visited_values: list[Any] = []  # prevents the reuse of their ids

    def rebind(self, value: Any) -> Any:
        """Return `value` itself unless it references a copied module or tensor."""
        if id(value) not in self.replacements:
            self.visited_values.append(value)
            self.replacements[id(value)] = value  # terminates reference cycles
            self.replacements[id(value)] = self._rebuild(value)
        return self.replacements[id(value)]

    def _rebuild(self, value: Any) -> Any:
        match value:
            case FunctionType():
                return self._rebuild_function(value)
            case MethodType() if parts := self._rebind_items([value.__func__, value.__self__]):
                return MethodType(*parts)
            case partial() if parts := self._rebind_items([value.func, value.args, value.keywords]):
                return partial(parts[0], *parts[1], **parts[2])
            case weakref.ref() if parts := self._rebind_items([value()]):
                return weakref.ref(parts[0])
            case list() | tuple() if type(value) in (list, tuple) and (parts := self._rebind_items(value)):
                return type(value)(parts)
            case dict() if parts := self._rebind_items(list(value.values())):
                rebuilt = copy.copy(value)
                rebuilt.update(zip(value, parts, strict=True))
                return rebuilt
        return value

    def _rebuild_function(self, function: FunctionType) -> FunctionType:
        cells = function.__closure__ or ()
        # An unassigned cell compares equal to an empty one.
        contents = [None if cell == CellType() else cell.cell_contents for cell in cells]
        parts = self._rebind_items([function.__defaults__, function.__kwdefaults__, *contents])
        if not parts:
            return function
        defaults, keyword_defaults, *new_contents = parts
        closure = tuple(
            cell if new is old else CellType(new)
            for cell, old, new in zip(cells, contents, new_contents, strict=True)
        )
        rebuilt = FunctionType(function.__code__, function.__globals__, function.__name__, defaults, closure)
        rebuilt.__kwdefaults__ = keyword_defaults
        vars(rebuilt).update(vars(function))
        return rebuilt

    def _rebind_items(self, items: list[Any] | tuple[Any, ...]) -> list[Any]:
        """Return the rebound `items`, or an empty list if none changed."""
        rebound = [self.rebind(item) for item in items]
        return rebound if any(new is not old for new, old in zip(rebound, items, strict=True)) else []
