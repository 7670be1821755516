import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture
def checkout(tmp_path):
    for name in ("Makefile", "pyproject.toml", ".python-version"):
        shutil.copy(ROOT / name, tmp_path)
    return tmp_path


def run_make(checkout, *arguments):
    command = ["make", ".venv/ready", "BIN=.venv/bin/", f"PYTHON={sys.executable}", *arguments]
    return subprocess.run(command, cwd=checkout, capture_output=True, text=True)


def test_an_older_python_is_refused_with_the_required_version(checkout):
    (checkout / ".python-version").write_text("3.99\n")
    process = run_make(checkout)
    assert process.returncode and "needs Python 3.99" in process.stderr and "Traceback" not in process.stderr
    assert not (checkout / ".venv").exists()


def test_only_the_environment_of_an_older_python_is_rebuilt(checkout):
    (checkout / ".venv" / "bin").mkdir(parents=True)
    (checkout / ".venv" / "bin" / "python").symlink_to(sys.executable)
    (checkout / ".venv" / "ready").touch()
    assert "venv --clear" not in run_make(checkout, "--dry-run").stdout
    (checkout / ".python-version").write_text("3.99\n")
    assert "venv --clear" in run_make(checkout, "--dry-run").stdout
