import shutil
import threading
from pathlib import Path

import pandas as pd
import pytest

import uq_bench
from uq_bench.cli import main
from uq_bench.config.sweep import SweepSpec
from uq_bench.core.files import LEDGER_NAME
from uq_bench.launch.outputs import SweepOutputs
from uq_bench.records.run import RunRecord, SweepRecord

pytestmark = pytest.mark.usefixtures("no_figures")

SHARED_DIRECTORY = "hydra.run.dir=shared"


def read_rows(directory="shared"):
    results = pd.read_csv(Path(directory, "results.csv"), keep_default_na=False)
    return sorted(results[results.metric == "accuracy"][["method", "variant"]].itertuples(False, None))


@pytest.mark.parametrize(
    "name",
    [
        *("results.csv", "curves.csv", "run.log", "predictions.npz", "run.json", "sweep.json", "report"),
        *("report/index.html", "report/tables/digits_mlp_cost.csv", ".hydra/config.yaml"),
        "predictor/weights.safetensors",
    ],
)
def test_conflicting_user_file_is_rejected_before_training(cli, get_error_message, name):
    path = Path("shared", name)
    path.parent.mkdir(parents=True)
    path.write_text("user's content")
    assert f"Refusing to replace {path.absolute()}" in get_error_message(SHARED_DIRECTORY)
    assert [file for file in Path("shared").rglob("*") if file.is_file()] == [path]
    assert path.read_text() == "user's content"


def test_later_sweeps_keep_earlier_rows_and_the_same_command_adds_no_run(cli):
    cli("-m", "method=vanilla,temperature", SHARED_DIRECTORY)
    first_results = Path("shared/0_digits_vanilla/results.csv").read_bytes()
    Path("shared/0_digits_vanilla/notes.txt").touch()
    for _ in range(2):
        cli("-m", "method=vanilla", "recipe.epochs=2", SHARED_DIRECTORY)
        assert len(list(Path("shared").rglob("run.json"))) == 3
        assert read_rows() == [
            ("temperature", "recipe.epochs=3"),
            ("vanilla", "recipe.epochs=2"),
            ("vanilla", "recipe.epochs=3"),
        ]
    [archived] = Path("shared/earlier").iterdir()
    assert (archived / "results.csv").read_bytes() == first_results
    assert uq_bench.load(archived).classes == RunRecord.read(archived).classes
    assert Path("shared/0_digits_vanilla/notes.txt").exists()
    assert all(cost.reused for cost in RunRecord.read(Path("shared/0_digits_vanilla")).costs)


def test_single_run_directory_holds_latest_run_and_reports_all_runs(cli):
    cli(SHARED_DIRECTORY)
    cli("method=temperature", SHARED_DIRECTORY)
    cli("-m", "method=isotropic", SHARED_DIRECTORY)
    cli("method=llla", "method.link=mc", SHARED_DIRECTORY)
    assert uq_bench.load("shared").description.cell.method == "llla"
    assert read_rows() == [
        ("isotropic", ""),
        ("llla", "method.link=mc"),
        ("temperature", ""),
        ("vanilla", ""),
    ]
    archived_rows = sorted(map(read_rows, Path("shared/earlier").iterdir()))
    assert archived_rows == [[("temperature", "")], [("vanilla", "")]]


def test_failed_rerun_preserves_finished_run(cli, monkeypatch):
    def raise_error(*_):
        raise OSError("No space left on device")

    cli(SHARED_DIRECTORY)
    monkeypatch.setattr("uq_bench.pipeline.run.write_per_sample_results", raise_error)
    cli(SHARED_DIRECTORY, status=1)
    assert read_rows() == [("vanilla", "")]
    assert "No space" in RunRecord.read(Path("shared")).error


def test_a_directory_without_ledgers_is_reused(cli):
    arguments = ("-m", "method=vanilla,temperature", SHARED_DIRECTORY)
    cli(*arguments)
    report = Path("shared/report")
    names = [path.relative_to(report).as_posix() for path in report.rglob("*.*") if path.name != LEDGER_NAME]
    (report / ".written").write_text("\n".join(names))
    for ledger in Path("shared").rglob(LEDGER_NAME):
        ledger.unlink()
    cli(*arguments)
    assert read_rows() == [("temperature", ""), ("vanilla", "")]
    assert not Path("shared/earlier").exists()


def test_format_1_sweep_directory_keeps_its_rows(cli):
    shutil.copytree(Path(__file__).parents[1] / "fixtures/format_1/sweep", "shared")
    cli("-m", "method=llla", SHARED_DIRECTORY)
    assert [method for method, _ in read_rows()] == ["llla", "llla", "lvvc"]


def test_second_command_waits_for_directory_lock(cli, monkeypatch):
    lock = SweepOutputs(SweepSpec([SHARED_DIRECTORY])).lock_directory()
    is_locked, is_waiting, records_while_locked = threading.Event(), threading.Event(), []

    def hold_lock():
        with lock:
            is_locked.set()
            is_waiting.wait(60)
            records_while_locked.extend(Path("shared").glob(SweepRecord.file_name))

    monkeypatch.setattr("uq_bench.launch.outputs.log.info", lambda *_: is_waiting.set())
    thread = threading.Thread(target=hold_lock)
    thread.start()
    is_locked.wait(60)
    assert main(cli.build_arguments(SHARED_DIRECTORY)) == 0
    thread.join()
    assert is_waiting.is_set() and not records_while_locked
