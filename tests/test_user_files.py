"""No command or API call changes a file that the package did not write."""

import shutil
from contextlib import chdir, suppress
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import uq_bench
from uq_bench.cli import main

USER_CONTENT = b"file,class,confidence\nmine.png,cat,1\n"


def list_files(directory):
    files = [path.relative_to(directory) for path in directory.rglob("*") if path.is_file()]
    # Lock files and output ledgers have names that are reserved for the package.
    return sorted(path for path in files if path.suffix != ".lock" and not path.name.startswith(".uq-bench"))


def test_no_command_changes_a_users_file(cli, tmp_path, no_figures):
    cli("suite.ood=[]")
    source, predictor = str(cli.output_directory), uq_bench.load(cli.output_directory)
    Image.new("L", (8, 8)).save(tmp_path / "image.png")
    np.savez(tmp_path / "scores.npz", logits=np.eye(3) - 2, labels=np.arange(3))
    run_arguments = cli.build_arguments("suite.ood=[]", "hydra.run.dir=.")

    def rebuild_report():
        shutil.copytree(source, "run", dirs_exist_ok=True)
        return main(["report", "."])

    commands = {
        "run": lambda: main(run_arguments),
        "sweep": lambda: main([*run_arguments, "-m", "method=temperature"]),
        "report": rebuild_report,
        "report --out": lambda: main(["report", source, "--out", "."]),
        "predict": lambda: main(["predict", source, str(tmp_path / "image.png"), "--out", "labels.csv"]),
        "score": lambda: main(["score", str(tmp_path / "scores.npz"), "--out", "."]),
        "save": lambda: predictor.save("."),
        "export": lambda: predictor.export("model.pt2"),
    }
    output_names = {}
    for name, command in commands.items():
        (tmp_path / name).mkdir()
        with chdir(tmp_path / name):
            assert not command() and not command()
        output_names[name] = [path for path in list_files(tmp_path / name) if path.parts[0] != "run"]

    @settings(max_examples=60)
    @given(st.sampled_from(list(commands)), st.none() | st.sampled_from(list(commands)), st.data())
    def check_command(name, previous_name, data):
        directory = Path(mkdtemp(dir=tmp_path))
        if previous_name:
            shutil.copytree(tmp_path / previous_name, directory, dirs_exist_ok=True)
        candidates = [*output_names[name], *output_names.get(previous_name, [])]
        user_files = data.draw(st.lists(st.sampled_from(candidates), min_size=1, max_size=2))
        with chdir(directory):
            for path in user_files:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(USER_CONTENT)
            with suppress(uq_bench.UserError):
                commands[name]()
            assert [path.read_bytes() for path in user_files] == [USER_CONTENT] * len(user_files)

    check_command()
