"""Locates modules without importing them, and distinguishes installed libraries from a user's code."""

import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.machinery import PathFinder
from importlib.metadata import Distribution
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

PACKAGE = "uq_bench"
STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()
KNOWN_LIBRARIES = {"torch", "torchvision", "timm", "lightning", "transformers", "numpy", "scipy", "sklearn"}
"""Libraries even if installed from a URL or named by a `_target_`, though not in an editable checkout."""


@dataclass(frozen=True)
class Module:
    name: str
    path: Path | None
    """None for a namespace package or a built-in module."""
    directories: tuple[str, ...] = ()
    """The search path for submodules. Empty unless the module is a package."""
    loaded_by: str | None = None
    """The module whose import executes it by path, outside `sys.modules`."""

    @classmethod
    def from_object(cls, name: str, module: ModuleType) -> "Module":
        file = vars(module).get("__file__")
        return cls(name, Path(file) if file else None, tuple(vars(module).get("__path__", ())))

    @property
    def top_level_name(self) -> str:
        return self.name.partition(".")[0]

    @property
    def package_name(self) -> str:
        return self.name if self.directories else self.name.rpartition(".")[0]


def find_modules(name: str, directories: Sequence[str] = ()) -> Iterator[Module]:
    """Yield the modules that `import name` would execute, outermost first, as far as they exist.

    `directories` replaces `sys.path` for a module that has not been imported.
    """
    parts = name.split(".")
    for count, part in enumerate(parts, 1):
        prefix = ".".join(parts[:count])
        if isinstance(imported := sys.modules.get(prefix), ModuleType):
            module = Module.from_object(prefix, imported)
        else:
            spec = PathFinder.find_spec(part, list(directories))
            if not spec and count == 1:
                with suppress(ImportError, ValueError):
                    spec = find_spec(part)  # built in, or an editable install
            if not spec:
                return
            path = Path(spec.origin) if spec.origin and spec.has_location else None
            module = Module(prefix, path, tuple(spec.submodule_search_locations or ()))
        yield module
        directories = module.directories


@cache
def is_library(module: Module, is_target: bool) -> bool:
    """Return whether the top-level `module` is part of Python, or of a distribution from a package index.

    A file that no distribution owns is user code, in any directory. So is a distribution that was installed
    from a path or URL, that requires this package, or that a config names (`is_target`).
    """
    locations = [Path(directory) for directory in module.directories or filter(None, [module.path])]
    for location in locations:
        if location.parent.resolve() in (STANDARD_LIBRARY, STANDARD_LIBRARY / "lib-dynload"):
            continue
        distribution = _find_distribution(module.name, location.parent)
        if not distribution:
            return False
        if module.name not in KNOWN_LIBRARIES and (is_target or _is_user_distribution(distribution)):
            return False
    return True


def _find_distribution(name: str, directory: Path) -> Distribution | None:
    # A source checkout also has an .egg-info directory.
    pattern = "*.*-info" if directory.name in ("site-packages", "dist-packages") else "*.dist-info"
    for path in sorted(directory.glob(pattern), key=lambda path: (not path.name.startswith(name), path)):
        distribution = Distribution.at(path)
        if record := distribution.read_text("RECORD"):
            if f"\n{name}/" in f"\n{record}" or f"\n{name}." in f"\n{record}":
                return distribution
        elif name in (distribution.read_text("top_level.txt") or path.name.partition("-")[0]).split():
            return distribution
    return None


def _is_user_distribution(distribution: Distribution) -> bool:
    # conda packages record the directory that they were built in as a direct URL.
    is_conda = (distribution.read_text("INSTALLER") or "").strip() == "conda"
    requirements = [requirement.lower().replace("-", "_") for requirement in distribution.requires or []]
    is_direct = bool(distribution.read_text("direct_url.json")) and not is_conda
    return is_direct or any(requirement.startswith(PACKAGE) for requirement in requirements)
