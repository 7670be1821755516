import subprocess
import sys

import pytest
import yaml

from uq_bench.cli import main


@pytest.mark.parametrize("arguments", [["--help"], ["recipe.epoch=3"], ["method=llla", "method.lnk=mc"]])
def test_help_and_usage_errors_do_not_import_torch(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "uq_bench", *arguments]
    process = subprocess.run(command, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert process.returncode == (0 if arguments == ["--help"] else 2)
    assert "uq_bench.cli" in imported and not imported & {"torch", "lightning", "pandas"}


def test_multirun_flag_is_accepted_between_overrides(capsys):
    assert main(["method=llla", "-m", "seed=1,2", "--cfg", "job"]) == 0
    assert [config["seed"] for config in yaml.safe_load_all(capsys.readouterr().out)] == [1, 2]


@pytest.mark.usefixtures("no_figures")
def test_the_demo_reaches_95_percent_with_every_method(cli, capsys):
    cli.DEFAULT_OVERRIDES = ()
    cli("experiment=demo")
    accuracies = cli.read_results().query("split == 'test' and metric == 'accuracy'")
    assert len(accuracies) == 50 and accuracies.method.nunique() == 5
    far_aurocs = cli.read_results().query("split == 'ood/far_noise' and metric == 'auroc'")
    assert far_aurocs.query("variant == 'calibrator=distance_aware'").value.min() > 0.995
    assert accuracies.value.min() >= 0.95
    by_row = cli.read_results().query("metric in ('nll', 'auroc')").fillna({"variant": ""})
    by_row = by_row.pivot_table("value", ["method", "variant"], ["split", "metric"])
    assert len(by_row.round(3).drop_duplicates()) == 10
    assert str(cli.output_directory / "report" / "index.html") in capsys.readouterr().out


def test_paths_with_special_characters_need_no_quoting(cli, monkeypatch):
    monkeypatch.setenv("HOME", str(cli.directory))
    name = "é (1), a=b's"
    cli(f"paths.store=~/{name}/store", f"hydra.run.dir=~/{name}/out")
    assert (cli.directory / name / "store" / "network").is_dir()
    assert (cli.directory / name / "out" / "results.csv").is_file()


def test_info_describes_the_first_run_without_importing_torch(tmp_path):
    arguments = ["-cd", str(tmp_path), "-m", "method=llla,vanilla", "method.link=mc", "--info"]
    command = [sys.executable, "-X", "importtime", "-m", "uq_bench", *arguments]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    for text in ("Installed Hydra Plugins", f"file://{tmp_path}", "| method/llla ", "link: mc"):
        assert text in process.stdout
    assert "torch" not in {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
