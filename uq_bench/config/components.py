"""Imports what a config names with `_target_`, and derives the schema of its options from its signature."""

import inspect
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any, NotRequired, TypedDict, cast

from pydantic import ConfigDict, PydanticSchemaGenerationError, TypeAdapter, with_config

from uq_bench.core.errors import UserError
from uq_bench.store.code import snapshot_sources

STRICT = ConfigDict(strict=True, allow_inf_nan=False)


def import_target(target: str) -> Any:
    """Import and return the object at the dotted path `target`."""
    module, _, name = target.rpartition(".")
    try:
        attribute = getattr(import_module(module), name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"Cannot import {target}: {error}. Is its directory on the PYTHONPATH?") from None
    except SyntaxError as error:
        raise UserError(f"{error.filename}, line {error.lineno}: {error.msg}.") from None
    snapshot_sources([module])  # store keys must describe the imported code, even if its file changes later
    return attribute


def call_component(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Call `function`, and raise `UserError` if it does not take these arguments."""
    try:
        inspect.signature(function).bind(*arguments, **options)
    except TypeError as error:
        raise UserError(f"{function.__name__} does not accept the configured options: {error}.") from None
    return function(*arguments, **options)


def get_option_parameters(function: Any, positional_count: int) -> dict[str, inspect.Parameter] | None:
    """Return the parameters after the first `positional_count`, or None if any keyword is accepted.

    A constructor's `**options` expand to the parameters of its base class.
    """
    is_class = isinstance(function, type)
    bases = [base for base in getattr(function, "__mro__", ()) if "__init__" in vars(base)]
    options: dict[str, inspect.Parameter] = {}
    for constructor in [vars(base)["__init__"] for base in bases] if is_class else [function]:
        if constructor is object.__init__ or constructor.__qualname__ == "Module.__init__":
            return options  # they declare keywords only to reject them
        parameters = list(inspect.signature(constructor).parameters.values())
        positional = [param for param in parameters if param.kind <= param.POSITIONAL_OR_KEYWORD]
        for parameter in parameters:
            is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            if not is_variadic and parameter not in positional[: positional_count + is_class]:
                options.setdefault(parameter.name, parameter)
        if not parameters or parameters[-1].kind != inspect.Parameter.VAR_KEYWORD:
            return options
        if not constructor.__module__.startswith(("uq_bench.", function.__module__)):
            break
    return None


@cache
def create_options_adapter(function: Any, positional_count: int) -> TypeAdapter[dict[str, Any]]:
    """Return the validator of `function`'s options."""
    fields = {}
    for name, parameter in (get_option_parameters(function, positional_count) or {}).items():
        annotation = parameter.annotation if _is_checkable(parameter.annotation) else Any
        fields[name] = annotation if parameter.default is parameter.empty else NotRequired[annotation]
    return TypeAdapter(with_config(STRICT)(cast(Any, TypedDict)("Options", fields)))


def _is_checkable(annotation: Any) -> bool:
    """Return whether `annotation` can validate a YAML value, which is never a tuple or an object."""
    is_unresolved = annotation is inspect.Parameter.empty or isinstance(annotation, str)
    if is_unresolved or "tuple" in str(annotation).lower():
        return False
    try:
        TypeAdapter(annotation)
    except PydanticSchemaGenerationError:
        return False
    return True
