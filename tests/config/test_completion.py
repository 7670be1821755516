import os
import subprocess
import sys
from pathlib import Path

import pytest

from uq_bench.cli import main


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("sea", ["search"]),
        ("--dry", ["--dry-run"]),
        ("meth", ["method.", "method="]),
        ("-m method=vanilla,lll", ["method=vanilla,llla"]),
        ("-m method=llla,vanilla method.lin", ["method.link="]),
        ("method=vanilla method.lin", []),
        ("search backbone=hf backbone.rev", ["backbone.revision="]),
        ("hydra.sweep", ["hydra.sweep."]),
        ("hydra/launcher=slu", ["hydra/launcher=slurm"]),
        ("--config-dir my_conf method=smoo", ["method=smoothed"]),
        ("dataset.root=my_", ["dataset.root=my_conf"]),
        ("dataset.root=my_conf/m", ["dataset.root=my_conf/method"]),
        ("method=unknown recipe.", []),
    ],
)
def test_query_lists_matching_candidates(tmp_path, monkeypatch, capsys, line, expected):
    monkeypatch.chdir(tmp_path)
    Path("my_conf/method").mkdir(parents=True)
    Path("my_conf/method/smoothed.yaml").touch()
    Path("my_$file").touch()
    monkeypatch.setenv("COMP_LINE", f"uq-bench {line}")
    assert main(["-sc", "query=bash"]) == 0
    assert capsys.readouterr().out.split() == expected


def test_installed_bash_function_completes_an_option(tmp_path):
    program = tmp_path / "uq-bench"
    program.write_text(f"#!{sys.executable}\nfrom uq_bench.cli import main\nraise SystemExit(main())\n")
    program.chmod(0o755)
    script = """eval "$(uq-bench -sc install=bash)"; complete -p uq-bench
        COMP_LINE='uq-bench method=lll' COMP_CWORD=1; hydra_bash_completion; echo "${COMPREPLY[@]}" """
    environment = os.environ | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    output = subprocess.check_output(["bash", "-c", script], env=environment, text=True)
    assert output.split()[-3:] == ["hydra_bash_completion", "uq-bench", "method=llla"]


def test_unknown_shell_is_rejected(capsys):
    assert main(["-sc", "install=tcsh"]) == 2
    assert "bash, fish, zsh" in capsys.readouterr().err
