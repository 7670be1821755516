import importlib
import sys

import pytest


@pytest.fixture(autouse=True)
def _disable_figures(no_figures):
    pass


@pytest.fixture
def write_modules(tmp_path, monkeypatch):
    """Write `{relative path: source}` under `tmp_path`, and reset the import state."""
    for directory in (tmp_path / "site-packages", tmp_path):
        directory.mkdir(exist_ok=True)
        monkeypatch.syspath_prepend(directory)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    search_path = list(sys.path)

    def write(sources):
        for name, module in list(sys.modules.items()):
            attributes = getattr(module, "__dict__", {})
            if str(tmp_path) in str(attributes.get("__file__") or attributes.get("__path__")):
                del sys.modules[name]
        for name, source in sources.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(source)
        sys.path[:] = search_path
        importlib.invalidate_caches()

    yield write
    write({})
