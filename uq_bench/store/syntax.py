"""The canonical form of a module's source: its syntax tree, without the nodes that only produce messages.

A construct is omitted only if its meaning is certain from the module alone. Formatting a value, reading
an attribute and applying an operator are assumed to have no side effects; anything else is retained.
"""

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

LOGGER = "logging.getLogger()"
LOGGING_FUNCTION = re.compile(
    r"(logging|logging\.getLogger\(\)|loguru\.logger)\.(debug|info|warning|error|exception|critical|log)"
    r"|warnings\.warn|builtins\.print|tqdm(\.auto)?\.tqdm\.write"
)
PROGRESS_FUNCTION = re.compile(r"uq_bench\.core\.progress\.\w+|tqdm(\.auto)?\.tqdm")
PURE_FUNCTION = re.compile(r"builtins\.(len|str|repr|int|float|round|abs|type|format)|logging\.getLogger")
MESSAGE_IMPORT = re.compile(r"(logging|warnings|loguru|tqdm|uq_bench\.core\.(progress|errors))(\..+)?")
MESSAGE_FUNCTIONS = {"notes", "get_notes", "diagnose_collapse", "describe_splits", "describe_temperature"}
"""The functions of this package that return text for display only."""
REFLECTION_NAMES = {"locals", "vars", "eval", "exec"}
PURE_NODES = (
    *(ast.Constant, ast.Name, ast.Attribute, ast.JoinedStr, ast.FormattedValue, ast.Tuple, ast.List),
    *(ast.BinOp, ast.UnaryOp, ast.Compare),
)
NAMED_NODES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.ExceptHandler, ast.MatchAs)
IGNORED_FIELDS = {"ctx", "kind", "type_comment", "type_ignores"}


class ModuleSyntax:
    """A parsed module, indexed by node type and by bound name."""

    def __init__(self, source: bytes) -> None:
        self.tree = ast.parse(source)
        self.nodes: dict[type, list[Any]] = defaultdict(list)
        for node in ast.walk(self.tree):
            self.nodes[type(node)].append(node)
        self.imports = self.nodes[ast.Import] + self.nodes[ast.ImportFrom]
        self.global_names = {name for node in self.nodes[ast.Global] for name in node.names}
        self.bindings: dict[str, list[str | ast.expr | None]] = defaultdict(list)
        """For each name, in any scope: the imported name, the assigned expression, or None if unknown."""
        for name, value in self._iterate_bindings():
            self.bindings[name].append(value)

    def resolve_name(self, node: ast.AST) -> str:
        """Return the qualified name of what `node` refers to, or "" if it is not certain."""
        match node:
            case ast.Attribute(value, attribute):
                return (parent := self.resolve_name(value)) and f"{parent}.{attribute}"
            case ast.Call(ast.Name("getLogger" as name) | ast.Attribute(ast.Name(name), "getLogger")):
                is_imported = all(isinstance(value, str) for value in self.bindings.get(name, []))
                return LOGGER if is_imported and self.resolve_name(node.func) == "logging.getLogger" else ""
            case ast.Name(name) if "*" not in self.bindings:
                names = {
                    self.resolve_name(value) if isinstance(value, ast.Call) else value
                    for value in self.bindings.get(name, [f"builtins.{name}"])
                }
                return target if len(names) == 1 and isinstance(target := names.pop(), str) else ""
        return ""

    def _iterate_bindings(self) -> Iterator[tuple[str, str | ast.expr | None]]:
        values = {target: node.value for node in self.nodes[ast.Assign] for target in node.targets}
        values |= {node.target: node.value for node in self.nodes[ast.AnnAssign]}
        yield from ((n.id, values.get(n)) for n in self.nodes[ast.Name] if not isinstance(n.ctx, ast.Load))
        yield from (_get_import_binding(node, alias) for node in self.imports for alias in node.names)
        yield from ((node.arg, None) for node in self.nodes[ast.arg])
        yield from ((node.name, None) for node_type in NAMED_NODES for node in self.nodes[node_type])


def _get_import_binding(node: ast.Import | ast.ImportFrom, alias: ast.alias) -> tuple[str, str]:
    """Return the name that `alias` binds, and the qualified name that it refers to."""
    if isinstance(node, ast.ImportFrom):
        return alias.asname or alias.name, f"{'.' * node.level}{node.module}.{alias.name}"
    package = alias.name.partition(".")[0]
    return (alias.asname, alias.name) if alias.asname else (package, package)


def canonicalize_syntax(syntax: ModuleSyntax, is_internal: bool) -> str:
    """Return the canonical form. With `is_internal`, also apply this package's message conventions."""
    return _Canonicalizer(syntax, is_internal).encode(syntax.tree)


class _Canonicalizer:
    def __init__(self, syntax: ModuleSyntax, is_internal: bool) -> None:
        self.syntax, self.nodes, self.is_internal = syntax, syntax.nodes, is_internal
        self.replacements: dict[ast.AST, list[ast.AST]] = {}
        """For each omitted node, the parts of it that are retained."""
        self.read_counts = _count_reads([syntax.tree])
        self._omit_docstrings()
        self._omit_logging()
        self._omit_exception_messages()
        self._omit_notes()
        if not any(self.read_counts[name] for name in REFLECTION_NAMES):
            self._omit_message_variables()
            self._omit_message_imports()

    def encode(self, value: object) -> str:
        """Serialize `value`. Unlike `ast.dump`, the result is independent of the Python version."""
        if isinstance(value, list):
            return ",".join(filter(None, map(self.encode, value)))
        if not isinstance(value, ast.AST):
            return ascii(value)
        if value in self.replacements:
            return self.encode(self.replacements[value])
        match value:
            case ast.Name(name):
                return ascii(name)
            case ast.Constant(constant) | ast.MatchSingleton(constant):
                return f"Constant({constant!a})"
            case ast.JoinedStr(parts):
                return f"JoinedStr({self.encode(_merge_literals(parts))})"
            case ast.If(test, body, orelse) if all(self.replacements.get(n) == [] for n in body + orelse):
                return self.encode(self._get_effects([test]))
        # A field that a later version adds is empty or 0 in source that does not use the new syntax.
        fields = ((name, getattr(value, name, None)) for name in sorted(value._fields))
        encoded = (
            f"{name}=[{self.encode(item)}]" for name, item in fields if item and name not in IGNORED_FIELDS
        )
        return f"{type(value).__name__}({','.join(field for field in encoded if not field.endswith('=[]'))})"

    def _replace(self, node: ast.AST, retained: list[ast.AST]) -> None:
        if node not in self.replacements and node not in retained:
            self.replacements[node] = retained
            self.read_counts.subtract(_count_reads([node]))
            self.read_counts.update(_count_reads(retained))

    def _get_effects(self, nodes: Iterable[ast.AST]) -> list[ast.AST]:
        """Return the subexpressions of `nodes` whose evaluation may have a side effect, in order."""
        effects: list[ast.AST] = []
        for node in nodes:
            match node:
                case ast.keyword(str(), value):
                    effects += self._get_effects([value])
                case ast.IfExp(test, body, orelse) if not self._get_effects([body, orelse]):
                    effects += self._get_effects([test])
                case ast.BoolOp(_, [first, *others]) if not self._get_effects(others):
                    effects += self._get_effects([first])
                case ast.Call(ast.Attribute(ast.Constant(str()), "format"), arguments, keywords):
                    effects += self._get_effects([*arguments, *keywords])
                case ast.Call(_, arguments, keywords) if self._is_call(node, PURE_FUNCTION):
                    effects += self._get_effects([*arguments, *keywords])
                case _ if isinstance(node, PURE_NODES):
                    children = ast.iter_child_nodes(node)
                    effects += self._get_effects(child for child in children if isinstance(child, ast.expr))
                case _:
                    effects.append(node)
        return effects

    def _is_call(self, node: ast.AST, pattern: re.Pattern[str]) -> bool:
        return isinstance(node, ast.Call) and bool(pattern.fullmatch(self.syntax.resolve_name(node.func)))

    def _is_text_value(self, node: ast.AST) -> bool:
        """Return whether `node` is text, or a variable that is only ever bound to text."""
        values = self.syntax.bindings.get(node.id, [None]) if isinstance(node, ast.Name) else [node]
        return all(map(_is_text, values))

    def _omit_text(self, node: ast.AST | None) -> None:
        if node and _is_text(node):
            self._replace(node, [ast.Constant("text"), *self._get_effects([node])])

    def _omit_docstrings(self) -> None:
        self.replacements |= {node: [] for node in self.nodes[ast.Pass]}
        if not self.read_counts["__doc__"] and all(n.attr != "__doc__" for n in self.nodes[ast.Attribute]):
            self.replacements |= {n: [] for n in self.nodes[ast.Expr] if isinstance(n.value, ast.Constant)}

    def _omit_logging(self) -> None:
        for statement in self.nodes[ast.Expr]:
            if self._is_call(call := statement.value, LOGGING_FUNCTION):
                files = {self.syntax.resolve_name(kw.value) for kw in call.keywords if kw.arg == "file"}
                if files <= {"sys.stdout", "sys.stderr"}:
                    self._replace(statement, self._get_effects([call.func, *call.args, *call.keywords]))
        for call in self.nodes[ast.Call]:
            is_progress = call.args and self._is_call(call, PROGRESS_FUNCTION)
            if is_progress and not self._get_effects([*call.args[1:], *call.keywords]):
                self._replace(call, call.args[:1])

    def _omit_exception_messages(self) -> None:
        inspected = set()  # exception types whose message a handler may branch on
        for handler in self.nodes[ast.ExceptHandler]:
            body = [n for n in handler.body if not isinstance(n, ast.Raise) and n not in self.replacements]
            if _count_reads(body)[handler.name]:
                inspected |= set(map(get_last_name, ast.walk(handler.type)))
        if inspected & {"Exception", "BaseException"} or (inspected and not self.is_internal):
            return
        raised = [(n.exc.func, n.exc.args) for n in self.nodes[ast.Raise] if isinstance(n.exc, ast.Call)]
        raised += [(ast.Name("AssertionError"), [node.msg]) for node in self.nodes[ast.Assert] if node.msg]
        for exception, arguments in raised:
            name = get_last_name(exception)
            is_message = len(arguments) == 1 and self._is_text_value(arguments[0])
            if is_message and name.endswith(("Error", "Exception")) and name not in inspected:
                self._replace(arguments[0], self._get_effects(arguments))

    def _omit_notes(self) -> None:
        names = MESSAGE_FUNCTIONS if self.is_internal else ()
        functions = [n for n in self.nodes[ast.FunctionDef] if n.name in names]
        for node in self.nodes[ast.ClassDef]:
            if any(self.syntax.resolve_name(base).startswith("uq_bench.methods.") for base in node.bases):
                functions += [member for member in node.body if getattr(member, "name", "") == "notes"]
        for node in (node for function in functions for node in ast.walk(function)):
            if isinstance(node, ast.Return):
                self._omit_text(node.value)
        for node in self.nodes[ast.Assign] if self.is_internal else []:
            if all(get_last_name(target).endswith("notes") for target in node.targets):
                self._omit_text(node.value)

    def _omit_message_variables(self) -> None:
        """Omit text that only messages read. Another module may read a user's global, so that is retained."""
        shared, all_read_counts = self.syntax.global_names, _count_reads([self.syntax.tree])
        local = {child for node in self.nodes[ast.FunctionDef] for child in iterate_scope(node)}
        for node in self.nodes[ast.Assign]:
            match node:
                case ast.Assign([ast.Name(name)], value) if not self.read_counts[name] and name not in shared:
                    is_constant = self.is_internal and node in self.syntax.tree.body and _is_sentence(value)
                    is_message = all_read_counts[name] and self._is_text_value(node.targets[0])
                    if self.syntax.resolve_name(value) == LOGGER:
                        self._replace(node, self._get_effects([value]))
                    elif is_message and (node in local or is_constant):
                        self._omit_text(value)

    def _omit_message_imports(self) -> None:
        for node in self.syntax.imports:
            for alias in node.names:
                name, target = _get_import_binding(node, alias)
                if MESSAGE_IMPORT.fullmatch(target) and name != "*" and not self.read_counts[name]:
                    self.replacements[alias] = []
            if all(alias in self.replacements for alias in node.names):
                self.replacements[node] = []


def _count_reads(roots: Iterable[ast.AST]) -> Counter[str]:
    nodes = (node for root in roots for node in ast.walk(root))
    return Counter(node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load))


def iterate_scope(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the statements under `node`, except those in nested functions and classes."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            yield child
            yield from iterate_scope(child)


def get_last_name(node: ast.AST) -> str:
    if isinstance(node, ast.Subscript):
        return get_last_name(node.value)
    return getattr(node, "attr", None) or getattr(node, "id", "")


def _is_text(node: object) -> bool:
    match node:
        case ast.Constant(str()) | ast.JoinedStr() | ast.Call(ast.Attribute(ast.Constant(str()), "format")):
            return True
        case ast.BinOp(left, _, right) | ast.IfExp(_, left, right):
            return _is_text(left) or _is_text(right)
    return isinstance(node, ast.List) and any(map(_is_text, node.elts))


def _is_sentence(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and " " in str(node.value) and str(node.value).endswith(".")


def _merge_literals(parts: list[ast.expr]) -> list[ast.expr]:
    """Merge adjacent literals of an f-string, which Python versions split differently."""
    merged: list[ast.expr] = []
    for part in parts:
        if isinstance(part, ast.Constant) and merged and isinstance(previous := merged[-1], ast.Constant):
            merged[-1] = ast.Constant(str(previous.value) + str(part.value))
        elif not isinstance(part, ast.Constant) or part.value:
            merged.append(part)
    return merged
