"""The base classes of the schema, and the formatting of its validation errors."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import PydanticCustomError

from uq_bench.config.components import (
    STRICT,
    call_component,
    create_options_adapter,
    get_option_parameters,
    import_target,
)
from uq_bench.core.errors import UserError, format_suggestion
from uq_bench.core.groups import list_group_options, read_config_file


class Section(BaseModel):
    """A frozen, strictly typed config section that rejects unknown keys."""

    model_config = STRICT | ConfigDict(frozen=True, serialize_by_alias=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, values: Any) -> Any:
        if isinstance(values, dict) and (known_keys := cls._get_known_keys(values)) is not None:
            for key in values.keys() - known_keys:
                raise PydanticCustomError("unknown_key", "", {"key": str(key), "known": sorted(known_keys)})
        return values

    @classmethod
    def _get_known_keys(cls, values: dict[str, Any]) -> set[str] | None:
        return {field.alias or name for name, field in cls.model_fields.items()}

    @classmethod
    def parse_values(cls, values: Any, context: Any = None) -> Self:
        """Validate `values` without importing any `_target_`. Raise `UserError` if they are invalid."""
        try:
            return cls.model_validate(values, context=context)
        except ValidationError as error:
            raise UserError(_format_error(error, values)) from None

    def resolve_targets(self) -> Self:
        """Import each `_target_`, and validate and convert its options by its signature."""
        values = self.model_dump()
        for key, component in self._list_components(""):
            component.resolve_options(key, values)
        return self

    def _list_components(self, key: str) -> Iterator[tuple[str, "Component"]]:
        if isinstance(self, Component):
            yield key, self
        for name in type(self).model_fields:
            value = getattr(self, name)
            value = list(value.values()) if isinstance(value, dict) else value
            child_key = key if name == "components" else f"{key}.{name}".lstrip(".")
            for item in value if isinstance(value, list) else [value]:
                if isinstance(item, Section):
                    yield from item._list_components(child_key)


class Component(Section):
    """A class or function named by `_target_`. The keys that are not fields here are its options."""

    model_config = ConfigDict(extra="allow")

    positional_count: ClassVar[int] = 0
    """The number of positional arguments that the framework passes before the options."""
    group: ClassVar[str | None] = None
    """The config group whose files hold every option of the built-in targets."""
    target: str = Field(alias="_target_")

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})

    @property
    def module(self) -> str:
        return self.target.rpartition(".")[0]

    @property
    def call_spec(self) -> list[Any]:
        """The target and options, for store keys."""
        return [self.target, self.options]

    def create_instance(self, *arguments: Any) -> Any:
        return call_component(import_target(self.target), *arguments, **self.options)

    def resolve_options(self, key: str, config_values: Mapping[str, Any]) -> None:
        """Validate and convert the options in place. `key` is this component's path in `config_values`."""
        function = import_target(self.target)
        if (
            self.model_extra is None
            or (parameters := get_option_parameters(function, self.positional_count)) is None
        ):
            return
        for name in self.model_extra.keys() - parameters.keys():
            known_keys = [*parameters, *type(self).model_fields]
            raise UserError(_format_unknown_key(key, name, known_keys, config_values))
        adapter = create_options_adapter(function, self.positional_count)
        try:
            self.model_extra.update(adapter.validate_python(self.options))
        except ValidationError as error:
            raise UserError(f"{key}.{_format_error(error, self.options)}") from None

    @classmethod
    def _get_known_keys(cls, values: dict[str, Any]) -> set[str] | None:
        options = _list_built_in_options(cls.group).get(str(values.get("_target_"))) if cls.group else None
        return None if options is None else {*(super()._get_known_keys(values) or ()), *options}


@cache
def _list_built_in_options(group: str) -> dict[str, set[str]]:
    """Return the keys that the group's files give each `_target_`, and its `head`."""
    options: dict[str, set[str]] = {}
    for content in (read_config_file(f"{group}/{name}") for name in list_group_options(group)):
        for section in (content, content.get("head", {})):
            options.setdefault(section.get("_target_", ""), set()).update(section.keys() - {"defaults"})
    return options


def _format_unknown_key(section: str, name: str, known_keys: list[str], values: Mapping[str, Any]) -> str:
    key = f"{section}.{name}".lstrip(".")
    matching_keys = [other for other in list_keys(values) if other.endswith(f".{name}") and other != key]
    known_keys = [candidate for candidate in known_keys if candidate.strip("_") != "target"]
    hint = f"Did you mean '{matching_keys[0]}'?" if matching_keys else format_suggestion(name, known_keys)
    return f"There is no setting {key}. {hint}"


def _format_error(error: ValidationError, values: Any) -> str:
    """Format the first error. A value that matches no member of a union has one error per member."""
    errors = error.errors()
    first, key = errors[0], _get_config_key(errors[0]["loc"], values)
    if first["type"] == "unknown_key":
        return _format_unknown_key(key, first["ctx"]["key"], first["ctx"]["known"], values)
    if first["type"] == "missing":
        return f"{'.'.join(map(str, first['loc']))} is not set."
    if first["type"] == "value_error":
        return f"{key}: {first['ctx']['error']}".removeprefix(": ")
    messages = [detail["msg"] for detail in errors if _get_config_key(detail["loc"], values) == key]
    constraints = [message.removeprefix("Input should be ") for message in messages]
    return f"{key} can't be {first['input']!r}. It should be {' or '.join(dict.fromkeys(constraints))}."


def _get_config_key(location: tuple[int | str, ...], values: Any) -> str:
    """Return the prefix of pydantic's `location` that is a config key in `values`."""
    names = []
    for name in location:
        if not isinstance(values, Mapping) or name not in values:
            break
        names.append(str(name))
        values = values[name]
    return ".".join(names)


def list_keys(values: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for name, value in values.items():
        yield from (
            list_keys(value, f"{prefix}{name}.") if isinstance(value, Mapping) else [f"{prefix}{name}"]
        )
