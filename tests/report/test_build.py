import shutil
import subprocess
import sys

import pytest

from uq_bench.core.errors import UserError
from uq_bench.records.run import PREDICTIONS_FILE, RunId, RunRecord, SweepRecord
from uq_bench.report.build import build_report, write_run_files

COLUMNS = "dataset,backbone,objective,method,variant,seed,split,severity,metric,value,n"


def write_sweep(directory, methods, sweep_id="first"):
    names = {path: RunId("digits", "mlp", "plain", method, "", 0) for path, method in methods.items()}
    SweepRecord(id=sweep_id, command="uq-bench -m it", cells=names).write(directory)


def test_write_run_files_writes_results_curves_and_page(write_run, read_csv):
    directory = write_run(shifted=True, variant="=1+1")
    run = RunRecord.read(directory)
    write_run_files(run, directory)
    rows = read_csv(directory / "results.csv")
    assert ",".join(rows[0]) == COLUMNS
    assert {row["severity"] for row in rows} == {"", "1", "5", "22.5", "90", "10", "1000"}
    assert {row["variant"] for row in rows} == {"'=1+1"}
    assert [float(row["value"]) for row in rows] == [result.value for result in run.results]
    assert read_csv(directory / "curves.csv")[1] == {
        "member": "0",
        "epoch": "2",
        "loss": "1.0",
        "train_error": "0.25",
    }
    page = (directory / "report/index.html").read_text(encoding="utf-8")
    assert f"{run.results[0].value:.4f}" in page
    assert "<polyline" in page

    write_run_files(run.model_copy(update={"curves": []}), directory)
    assert not (directory / "curves.csv").exists()


def test_build_module_imports_no_plotting_or_tracking_library():
    code = "import sys, uq_bench.report.build, uq_bench.report.tracking.send; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"matplotlib", "wandb", "torch", "hydra"} & set(loaded)


def test_failed_missing_stale_and_corrupt_runs_are_listed(tmp_path, write_run, read_csv):
    states = {
        "done": None,
        "raised": "failed",
        "absent": "missing",
        "stale": "missing",
        "cut": "unreadable",
        "bare": "unreadable",
    }
    write_sweep(tmp_path, {name: name for name in states})
    for name in ("done", "cut", "bare", "unlisted"):
        write_run(name, directory=tmp_path / name)
    write_run("raised", directory=tmp_path / "raised", error="Traceback\n  ...\nValueError: no")
    write_run("stale", directory=tmp_path / "stale", sweep="earlier")
    (tmp_path / "cut/run.json").write_text("{")
    (tmp_path / "bare" / PREDICTIONS_FILE).unlink()

    text = build_report([tmp_path])

    assert {row["method"] for row in read_csv(tmp_path / "results.csv")} == {"done", "stale"}
    listed = read_csv(tmp_path / "report/tables/unfinished.csv")
    assert [row["State"] for row in listed] == list(filter(None, states.values()))
    assert listed[0]["Cause"] == "ValueError: no"
    assert "Missing: digits mlp stale seed 0" in text
    assert text.endswith(str(tmp_path / "report/index.html"))


def test_rebuild_removes_old_report_and_keeps_user_files(tmp_path, write_run):
    write_sweep(tmp_path, {".": "vanilla"})
    write_run(directory=tmp_path)
    assert "vanilla" in build_report([tmp_path])
    (tmp_path / "report/figures/mine.pdf").touch()

    write_sweep(tmp_path, {"pending": "vanilla"}, "second")
    assert "No run has finished" in build_report([tmp_path])
    assert (tmp_path / "results.csv").read_text().strip() == COLUMNS
    assert [path.name for path in tmp_path.glob("report/figures/*")] == ["mine.pdf"]


def test_merge_does_not_modify_results_of_first_sweep(tmp_path, write_run, read_csv):
    first, second = write_run("vanilla", 0), write_run("vanilla", 1)
    write_run_files(RunRecord.read(first), first)
    copy = shutil.copytree(second, tmp_path / "copy")
    build_report([first, second, copy, first])
    original, merged = read_csv(first / "results.csv"), read_csv(first / "report/results.csv")
    assert {row["seed"] for row in original} == {"0"}
    assert len(merged) == 2 * len(original)


def test_an_infinite_metric_is_shown_but_not_ranked(tmp_path, write_run):
    write_run("llla")
    directory = write_run("vanilla")
    run = RunRecord.read(directory)
    run.results = [
        result._replace(value=float("inf")) if result.metric == "nll" else result for result in run.results
    ]
    run.write(directory)
    assert " inf " in build_report([tmp_path / "runs"])


def test_invalid_arguments_raise_user_error(tmp_path, write_run):
    with pytest.raises(UserError, match="There is no directory"):
        build_report([tmp_path / "nowhere"])
    with pytest.raises(UserError, match="contains no run or sweep"):
        build_report([tmp_path])
    with pytest.raises(UserError, match="Did you mean 'vanilla'"):
        build_report([write_run()], baseline="vanila")
