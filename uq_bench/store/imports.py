"""Static analysis of a module's imports, so that the result does not depend on which code has run."""

import ast
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import resolve_name
from pathlib import Path, PurePath
from typing import Any

from uq_bench.store.modules import PACKAGE, Module
from uq_bench.store.syntax import ModuleSyntax, get_last_name, iterate_scope

IMPORT_FUNCTIONS = ("import_module", "__import__")
PATH_ARGUMENT_INDICES = {
    "sys.path.insert": 1,
    "sys.path.append": 0,
    "site.addsitedir": 0,
    "importlib.util.spec_from_file_location": 1,
}
PATH_FUNCTIONS: dict[str, Any] = {
    "builtins.str": str,
    "pathlib.Path": Path,
    "pathlib.Path.cwd": Path.cwd,
    "pathlib.Path.home": Path.home,
    "os.fspath": os.fspath,
    "os.getcwd": os.getcwd,
    "os.getenv": os.getenv,
    "os.environ.get": os.getenv,
} | {
    f"os.path.{name}": getattr(os.path, name)
    for name in ("abspath", "dirname", "expanduser", "join", "normpath", "realpath")
}
PATH_METHODS = ("absolute", "as_posix", "expanduser", "joinpath", "resolve", "with_name")
EVALUATION_ERRORS = (ValueError, TypeError, LookupError, RecursionError)


@dataclass(frozen=True)
class Imports:
    names: frozenset[str]
    """Absolute names, not all of them modules. `*` stands for a part that is computed at run time."""
    eager_names: frozenset[str]
    """Those of `names` that importing the module imports unconditionally."""
    prepended_directories: tuple[str, ...]
    appended_directories: tuple[str, ...]
    """The directories that the module adds to `sys.path`."""
    files: tuple[tuple[Path, bool], ...]
    """The modules that it loads by path, each with whether it does so at import time."""
    variables: frozenset[str]
    """The globals that it assigns at import time, and that no function rebinds."""


def scan_imports(syntax: ModuleSyntax, module: Module) -> Imports:
    """Collect the static, dynamic and by-path imports of `module`, and its `sys.path` changes."""
    nodes, statements = syntax.nodes, {node: _get_imported_names(node, module) for node in syntax.imports}
    names = {name for imported in statements.values() for name in imported}
    names |= {f"{PACKAGE}.{n.attr}" for n in nodes[ast.Attribute] if getattr(n.value, "id", "") == PACKAGE}
    paths: dict[str, dict[ast.Call, str]] = {function: {} for function in PATH_ARGUMENT_INDICES}
    for call in nodes[ast.Call]:
        function = syntax.resolve_name(call.func)
        if function in paths:
            with suppress(*EVALUATION_ERRORS):
                argument = call.args[PATH_ARGUMENT_INDICES[function]]
                paths[function][call] = str(Path(_evaluate(argument, syntax, module)).absolute())
        elif (function or get_last_name(call.func)).endswith(IMPORT_FUNCTIONS):
            names.update(_iterate_dynamic_imports(call, syntax, module))
    eager = [] if "__lazy_modules__" in syntax.bindings else syntax.tree.body
    eager_names = {name for n in eager if not getattr(n, "is_lazy", 0) for name in statements.get(n, [])}
    assignments = [n for n in iterate_scope(syntax.tree) if isinstance(n, ast.Assign | ast.AnnAssign)]
    name_nodes = (n for assignment in assignments for n in ast.walk(assignment) if isinstance(n, ast.Name))
    variables = {node.id for node in name_nodes if isinstance(node.ctx, ast.Store)} - syntax.global_names
    values, files = {node.value for node in assignments}, paths["importlib.util.spec_from_file_location"]
    return Imports(
        names=frozenset(names),
        eager_names=frozenset(eager_names),
        prepended_directories=tuple(reversed(paths["sys.path.insert"].values())),
        appended_directories=tuple((paths["sys.path.append"] | paths["site.addsitedir"]).values()),
        files=tuple((Path(path), call in values) for call, path in files.items()),
        variables=frozenset(variables),
    )


def _get_imported_names(node: ast.Import | ast.ImportFrom, module: Module) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    with suppress(ImportError):
        origin = resolve_name("." * node.level + (node.module or ""), module.package_name)
        return [f"{origin}.{alias.name}" for alias in node.names]
    return []


def _iterate_dynamic_imports(call: ast.Call, syntax: ModuleSyntax, module: Module) -> Iterator[str]:
    """Yield a superset of the names that `call`, of one of `IMPORT_FUNCTIONS`, may import."""
    arguments = {keyword.arg: keyword.value for keyword in call.keywords}
    arguments |= zip(("name", "package"), call.args, strict=False)
    names, package = [_get_pattern(arguments.get("name"), syntax, module)], module.package_name
    with suppress(*EVALUATION_ERRORS):
        package = str(_evaluate(arguments["package"], syntax, module))
    if names[0].startswith("*"):  # any string in the module may be the name
        literals = [node.value for node in syntax.nodes[ast.Constant] if isinstance(node.value, str)]
        names = [literal for literal in literals if re.fullmatch(r"[\w.]*\w", literal)]
    for name in names:
        with suppress(ImportError):
            yield resolve_name(name, package)


def _get_pattern(node: ast.AST | None, syntax: ModuleSyntax, module: Module) -> str:
    """Return the string value of `node`, with `*` for each part that is computed at run time."""
    match node:
        case ast.JoinedStr(parts):
            return "".join(_get_pattern(part, syntax, module) for part in parts)
        case ast.BinOp(left, ast.Add(), right):
            return _get_pattern(left, syntax, module) + _get_pattern(right, syntax, module)
        case ast.BinOp(ast.Constant(str(text)), ast.Mod()) | ast.Call(
            ast.Attribute(ast.Constant(str(text)), "format")
        ):
            return re.sub(r"[%{].*", "*", text)
    with suppress(*EVALUATION_ERRORS):
        return str(_evaluate(node, syntax, module))
    return "*"


def _evaluate(node: ast.AST | None, syntax: ModuleSyntax, module: Module) -> Any:
    """Evaluate an expression of literals and path operations. Raise `ValueError` for any other."""

    def evaluate(node: ast.AST | None) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.FormattedValue(expression):
                return evaluate(expression)
            case ast.JoinedStr(parts):
                return "".join(str(evaluate(part)) for part in parts)
            case ast.Name("__file__" | "__name__" | "__package__" as name):
                return {"__file__": str(module.path), "__name__": module.name}.get(name, module.package_name)
            case ast.Name(name) if len(values := syntax.bindings.get(name, [])) == 1:
                return evaluate(values[0] if isinstance(values[0], ast.AST) else None)
            case ast.BinOp(left, ast.Div(), right):
                return evaluate(left) / evaluate(right)
            case ast.BinOp(left, ast.Add(), right):
                return evaluate(left) + evaluate(right)
            case ast.Subscript(sequence, index):
                is_environment = syntax.resolve_name(sequence) == "os.environ"
                return (os.environ if is_environment else evaluate(sequence))[evaluate(index)]
            case ast.Attribute(owner, name) if name in (*PATH_METHODS, "parent", "parents"):
                if isinstance(path := evaluate(owner), PurePath):
                    return getattr(path, name)
            case ast.Call(function, arguments, []):
                implementation = PATH_FUNCTIONS.get(syntax.resolve_name(function)) or evaluate(function)
                return implementation(*map(evaluate, arguments))
        raise ValueError("The expression is not constant.")

    return evaluate(node)
