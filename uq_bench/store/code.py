"""The digest of the code that a stage runs: its modules and their transitive imports."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pkgutil import iter_modules
from types import FunctionType, ModuleType

from uq_bench.core.digests import compute_digest
from uq_bench.store.imports import Imports, scan_imports
from uq_bench.store.modules import PACKAGE, Module, find_modules, is_library
from uq_bench.store.syntax import ModuleSyntax, canonicalize_syntax

STATE_PREFIX = "state:"
EXCLUDED_MODULES = (
    *("cli", "config", "launch", "records", "report", "store"),
    *("core.errors", "core.files", "core.groups", "core.imports", "core.locks", "core.progress"),
    *("data.sources.download", "data.sources.transfer", "training.checkpoints", "training.progress"),
)
"""The modules and subpackages of this package that cannot change a result, and enter no digest."""
PIPELINE = f"{PACKAGE}.pipeline."
"""Its modules import every stage, so their imports are not followed: a stage names the modules it runs."""

_sources: dict[Module, tuple[object, bytes]] = {}
"""For each imported module: the spec that it was imported with, and its source when that was first seen."""


def compute_code_digest(modules: Iterable[str]) -> str:
    """Digest the canonical source of the imported `modules` and of their transitive imports.

    Installed libraries and `EXCLUDED_MODULES` are omitted. An item `"state:<digest>"` is included as it is.
    """
    names = sorted(set(modules))
    closure = _collect_modules([name for name in names if not name.startswith(STATE_PREFIX)])
    digests = sorted({(module.name, _analyze_module(module)[0]) for module in closure if module.path})
    return compute_digest([name for name in names if name.startswith(STATE_PREFIX)], digests)


def snapshot_sources(modules: Iterable[str]) -> None:
    """Cache the source of `modules` and of the user modules they import, so later edits keep the digest."""
    for name in modules:
        if name.partition(".")[0] != PACKAGE:
            _collect_modules([name])
        else:
            for module in _find_internal_modules(name):
                _read_source(module)


def _collect_modules(names: list[str]) -> set[Module]:
    """Return the closure of `names`. A module is eager if it is certain to be imported in every process."""
    targets = {name.partition(".")[0] for name in names}
    pending = [(module, True) for name in names for module in _find_covered_modules(name, sys.path, targets)]
    visited = set()
    while pending:
        if (item := pending.pop()) not in visited:
            visited.add(item)
            if item[0].top_level_name == PACKAGE:
                pending += [(module, True) for module in _find_internal_dependencies(item[0])]
            else:
                pending += _iterate_user_dependencies(*item, targets)
    return {module for module, _ in visited}


@cache
def _find_internal_modules(name: str) -> list[Module]:
    """Return the non-excluded modules that `name` imports, less the top-level `__init__` (API exports)."""
    is_excluded = f"{name}.".startswith(tuple(f"{PACKAGE}.{prefix}." for prefix in EXCLUDED_MODULES))
    return [] if is_excluded else list(find_modules(name))[1:]


@cache
def _find_internal_dependencies(module: Module) -> set[Module]:
    imports = _analyze_module(module)[1]
    names = imports.names if imports and not f"{module.name}.".startswith(PIPELINE) else ()
    return {m for name in names if name.startswith(f"{PACKAGE}.") for m in _find_internal_modules(name)}


def _find_covered_modules(name: str, directories: Sequence[str], targets: set[str]) -> list[Module]:
    """Return the modules that importing `name` executes, or none if they belong to a library."""
    if name.partition(".")[0] == PACKAGE:
        return _find_internal_modules(name)
    prefix, wildcard, _ = name.partition("*")
    modules = find_modules(prefix.rpartition(".")[0] if wildcard else name, directories)
    top_level = next(modules, None)
    if top_level and is_library(top_level, top_level.name in targets):
        return []
    covered = [top_level, *modules] if top_level else []
    if wildcard and (covered or "." not in prefix):
        parent = f"{covered[-1].name}." if covered else ""
        for child in iter_modules(covered[-1].directories if covered else directories, parent):
            if child.name.startswith(prefix):
                covered += _find_covered_modules(child.name + ".*" * child.ispkg, directories, targets)
    return covered


def _iterate_user_dependencies(
    module: Module, is_eager: bool, targets: set[str]
) -> Iterator[tuple[Module, bool]]:
    """Yield each module that the user's `module` may import, and whether that import is eager."""
    imports = _analyze_module(module)[1]
    if not (imports and module.path):
        return
    depth = module.name.count(".") + bool(module.directories)
    import_root = map(str, module.path.parents[depth : depth + 1])  # it may have been removed from sys.path
    directories = [*imports.prepended_directories, *sys.path, *imports.appended_directories, *import_root]
    for path, is_import_time in imports.files:
        if path.is_file():
            yield Module(path.stem, path, loaded_by=module.name if is_import_time else None), False
    for name in imports.names - {"__main__"}:
        for dependency in _find_covered_modules(name, directories, targets):
            yield dependency, is_eager and name in imports.eager_names and "*" not in name
    # The values of its globals reveal imports whose name or path was computed at import time.
    namespace = getattr(sys.modules.get(module.name), "__dict__", {}) if is_eager else {}
    for value in map(namespace.get, imports.variables):
        if type(value) is ModuleType and sys.modules.get(value.__name__) is not value:
            yield replace(Module.from_object(value.__name__, value), loaded_by=module.name), False
        elif issubclass(type(value), ModuleType | type | FunctionType):
            name = value.__name__ if isinstance(value, ModuleType) else str(value.__module__)
            yield from ((dependency, True) for dependency in _find_covered_modules(name, (), targets))


def _analyze_module(module: Module) -> tuple[str, Imports | None]:
    return _analyze_source(module, _read_source(module))


@cache
def _analyze_source(module: Module, source: bytes) -> tuple[str, Imports | None]:
    """Return the digest of the canonical form of `source`, and its imports if it parses."""
    try:
        syntax = ModuleSyntax(source)
    except SyntaxError:  # an extension module, or a file that is never imported
        return compute_digest(source.hex()), None
    return compute_digest(canonicalize_syntax(syntax, module.top_level_name == PACKAGE)), scan_imports(
        syntax, module
    )


def _read_source(module: Module) -> bytes:
    """Return the source as first read after the import or reload, or from disk if not imported."""
    if not module.path:
        return b""
    imported = sys.modules.get(module.loaded_by or module.name)
    spec = getattr(imported, "__spec__", None) or imported
    if spec is None or module not in _sources or _sources[module][0] is not spec:
        _sources[module] = spec, module.path.read_bytes()
    return _sources[module][1]
