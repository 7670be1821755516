import ast
import importlib
import shutil
import subprocess
import sys
from importlib.resources import files

import pytest

from uq_bench.store.code import compute_code_digest, snapshot_sources

VENDOR = "str(Path(__file__).parent / 'vendor')"
IMPORT_CASES = {
    "plain": ("import helper", "helper.py"),
    "from": ("from helper import WEIGHT", "helper.py"),
    "function": ("def run():\n import helper", "helper.py"),
    "inserted": (f"sys.path.insert(0, {VENDOR})\nimport helper", "vendor/helper.py"),
    "removed": (
        "sys.path[:0] = [__file__[:-8] + 'vendor']\nimport helper\ndel sys.path[0]",
        "vendor/helper.py",
    ),
    "inserted in a function": (
        f"def run():\n sys.path.insert(0, {VENDOR})\n import helper",
        "vendor/helper.py",
    ),
    "appended in a function": (
        "ROOT = os.path.dirname(os.path.abspath(__file__))\n"
        "def run():\n sys.path.append(os.path.join(ROOT, 'vendor'))\n import helper",
        "vendor/helper.py",
    ),
    "package": ("import helpers.layers", "helpers/__init__.py"),
    "submodule": ("def run():\n from helpers import layers", "helpers/layers.py"),
    "namespace package": ("def run():\n import space.inner.helper", "space/inner/helper.py"),
    "literal": ("def run():\n importlib.import_module('helper')", "helper.py"),
    "relative literal": ("def run():\n importlib.import_module('.layers', 'helpers')", "helpers/layers.py"),
    "prefix": ("def run(name='layers'):\n importlib.import_module(f'helpers.{name}')", "helpers/layers.py"),
    "loop": ("for name in ['helper']:\n importlib.import_module(name)", "helper.py"),
    "computed": ("module = importlib.import_module('HELPER'.lower())", "helper.py"),
    "path": (
        f"def run():\n importlib.util.spec_from_file_location('helper', {VENDOR} + '/helper.py')",
        "vendor/helper.py",
    ),
    "site-packages": ("import helper", "site-packages/helper.py"),
}


@pytest.fixture
def compute_digest(write_modules):
    def compute(sources):
        write_modules(sources)
        importlib.import_module("model")
        return compute_code_digest(["model"])

    return compute


@pytest.mark.parametrize(("statements", "helper_path"), IMPORT_CASES.values(), ids=IMPORT_CASES)
def test_a_helper_is_covered_whether_or_not_its_import_has_run(compute_digest, statements, helper_path):
    sources = {
        "model.py": f"import importlib.util, os, sys\nfrom pathlib import Path\n{statements}",
        "helpers/__init__.py": "",
        "helpers/layers.py": "",
        "helpers/unrelated/other.py": "",
    }
    original = compute_digest(sources | {helper_path: "WEIGHT = 1"})
    getattr(sys.modules["model"], "run", int)()
    importlib.import_module("helpers.unrelated.other")
    assert compute_code_digest(["model"]) == original
    assert compute_digest({}) == original
    assert compute_digest({helper_path: "WEIGHT = 2"}) != original


@pytest.mark.parametrize(
    ("metadata", "is_covered"),
    [
        ({}, False),
        ({"direct_url.json": '{"url": "file:///src", "dir_info": {}}'}, True),
        ({"direct_url.json": '{"url": "file:///src", "dir_info": {}}', "INSTALLER": "conda"}, False),
        ({"METADATA": "Name: other\nRequires-Dist: uq-bench>=0.1"}, True),
    ],
)
def test_installed_distribution_is_covered_only_if_it_is_user_code(compute_digest, metadata, is_covered):
    metadata = {"RECORD": "helper/__init__.py,,", "METADATA": "Name: other"} | metadata
    sources = {f"site-packages/other-1.dist-info/{name}": text for name, text in metadata.items()}
    original = compute_digest(sources | {"model.py": "import helper", "site-packages/helper/__init__.py": ""})
    assert (compute_digest({"site-packages/helper/__init__.py": "WEIGHT = 2"}) != original) == is_covered


def test_libraries_and_excluded_modules_are_in_no_digest():
    modules = ["json", "numpy.linalg", "uq_bench.store.store", "uq_bench.training.checkpoints"]
    assert compute_code_digest(modules) == compute_code_digest([])


def test_an_edit_after_the_import_counts_only_after_a_reload(compute_digest, write_modules, tmp_path):
    original = compute_digest({"model.py": "import helper", "helper.py": "WEIGHT = 1"})
    write_modules({})
    importlib.import_module("model")
    snapshot_sources(["model"])
    (tmp_path / "helper.py").write_text("WEIGHT = 2")
    assert compute_code_digest(["model"]) == original
    importlib.reload(sys.modules["helper"])
    assert compute_code_digest(["model"]) != original


def test_unimported_helper_with_a_syntax_error_is_digested_as_bytes(compute_digest):
    original = compute_digest({"model.py": "def run():\n import helper, absent", "helper.py": "print 1"})
    assert compute_digest({"helper.py": "print 2"}) != original


def test_the_initial_state_is_covered():
    assert len({compute_code_digest(code) for code in ([], ["state:0a"], ["state:0b"])}) == 3


def test_rewording_the_messages_of_the_training_code_keeps_its_digest(tmp_path):
    package = shutil.copytree(
        files("uq_bench"), tmp_path / "uq_bench", ignore=shutil.ignore_patterns("*.pyc")
    )
    paths = [package / "pipeline" / "train.py", *(package / "training").rglob("*.py")]
    modules = [".".join(path.relative_to(tmp_path).with_suffix("").parts) for path in paths]
    modules = [name.removesuffix(".__init__") for name in modules]

    def compute_digest_of_copy():
        program = f"from uq_bench.store.code import compute_code_digest as digest; print(digest({modules}))"
        return subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True).strip()

    message_count = 0
    for path in paths:
        tree = ast.parse(path.read_bytes())
        for node in ast.walk(tree):
            is_call = isinstance(node, ast.Call) and node.args
            if is_call and ast.unparse(node.func) in ("log.info", "log.warning", "UserError"):
                node.args[0] = ast.BinOp(ast.Constant("Reworded: "), ast.Add(), node.args[0])
                message_count += 1
        path.write_text(ast.unparse(tree), encoding="utf-8")
    (package / "report" / "__init__.py").write_text("EDITED = True")
    assert message_count > 3 and compute_digest_of_copy() == compute_code_digest(modules)

    (package / "training" / "__init__.py").write_text("EDITED = True")
    assert compute_digest_of_copy() != compute_code_digest(modules)
