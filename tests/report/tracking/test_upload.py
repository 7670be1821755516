import re
import subprocess
import sys

from tests.report.tracking.offline_runs import get_exit_codes, parse_values, read_offline_runs
from uq_bench.cli import main
from uq_bench.records.run import RunRecord
from uq_bench.report.tracking import dashboard


def read_offline_run(directory):
    """Return the finished wandb run in `directory` that is not a network's training, and its history."""
    [(run, history, records)] = [
        item for item in read_offline_runs(directory) if item[0].job_type != "training"
    ]
    assert get_exit_codes(records) == [0]
    for artifact in (record.artifact for record in records if record.HasField("artifact")):
        assert all(entry.local_path.startswith(str(directory)) for entry in artifact.manifest.contents)
    return run, history


def run_sweep(directory, *settings):
    paths = [f"paths.store={directory}/store", f"hydra.sweep.dir={directory}"]
    return main(["-m", "recipe.epochs=3", "suite.noise_size=50", *paths, *settings])


def test_offline_sweep_creates_one_wandb_run_per_run(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_RUN_ID", "inherited")
    labels = ("logger.tags=[baseline,2]", "logger.group=study", "logger.name='seed ${seed}'")
    assert run_sweep(tmp_path, "method=vanilla,fvvc", "logger=wandb", "logger.mode=offline", *labels) == 0

    summary, [overview] = read_offline_run(tmp_path)
    assert overview["cells/finished"] == 2
    assert {
        "results",
        "tables/verdict",
        "tables/digits_mlp_test_differences",
        "figures/digits_mlp_reliability",
    } <= set(overview)
    run_ids = {summary.run_id}
    for directory in tmp_path.glob("*_digits_*"):
        expected, (uploaded, history) = RunRecord.read(directory), read_offline_run(directory)
        run_ids.add(uploaded.run_id)
        assert (uploaded.run_group, uploaded.job_type) == (summary.run_group, "cell")
        assert (uploaded.run_group, uploaded.display_name) == ("study", "seed 0")
        assert list(uploaded.tags) == list(summary.tags) == ["baseline", "2"]
        config = parse_values(uploaded.config.update)
        assert config["method"] == expected.config["method"]
        assert [row["training/loss"] for row in history[:-1]] == expected.curves[0]["loss"]
        assert all(
            history[-1][f"{result.split}/{result.metric}"] == result.value for result in expected.results
        )

        panels = [
            panel for section in dashboard.build_workspace("me", "it").sections for panel in section.panels
        ]
        named = [getattr(panel, name, []) for panel in panels for name in ("metrics", "x", "y", "media_keys")]
        assert all(any(map(bool, named[index : index + 4])) for index in range(0, len(named), 4))
        metrics = {name for value in named for name in (value if isinstance(value, list) else [value])}
        assert metrics <= {name for row in history for name in row}
        assert all(name.removeprefix("cell.") in config["cell"] for name in dashboard.GROUPED_BY)
    assert len(run_ids) == 3


def test_uploaded_keys_contain_only_characters_that_wandb_sorts(write_run):
    # As version 0.1.0 recorded it, with the kind in `name`.
    logger = {"name": "wandb", "entity": None, "project": "test", "mode": "offline"}
    directory = write_run(split_keys=[("ood/my-set", None), ("rotated", 22.5)], config={"logger": logger})
    command = [sys.executable, "-m", "uq_bench.report.tracking.upload", "run", directory]
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL)
    keys = {key for row in read_offline_run(directory)[1] for key in row}
    assert {"ood/my_set/auroc", "rotated_22_5/brier", "tables/ood1_my_set"} <= keys
    assert all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_/]*", key) for key in keys)


def test_a_wandb_failure_loses_no_result(tmp_path, read_csv):
    assert run_sweep(tmp_path, "logger=wandb", "logger.mode=online") == 0  # with no account
    [directory] = tmp_path.glob("*_digits_*")
    log = (directory / "run.log").read_text(encoding="utf-8")
    assert "wandb failed: " in log and "wandb failed to log the live curves" in log
    assert len(read_csv(tmp_path / "results.csv")) == len(RunRecord.read(directory).results) > 0


def test_the_default_logger_never_starts_wandb(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    assert run_sweep(tmp_path, "seed=0,1") == 0
    assert not list(tmp_path.rglob("wandb"))
