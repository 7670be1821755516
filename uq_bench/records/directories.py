"""The files of run, sweep and report directories, and the checks that precede writing them."""

from collections.abc import Iterable
from pathlib import Path

from uq_bench.core.errors import UserError
from uq_bench.core.files import adopt_outputs, check_replaceable, is_managed_file, is_unrecorded
from uq_bench.records.run import (
    EXAMPLES_FILE,
    GEOMETRY_FILE,
    PREDICTIONS_FILE,
    VALIDATION_FILE,
    Record,
    RunRecord,
    SweepRecord,
)

REPORT_DIRECTORY, PAGE_FILE, RESULTS_FILE, CURVES_FILE = "report", "index.html", "results.csv", "curves.csv"
RUN_FILES = (
    RESULTS_FILE,
    CURVES_FILE,
    PREDICTIONS_FILE,
    VALIDATION_FILE,
    EXAMPLES_FILE,
    GEOMETRY_FILE,
    f"{REPORT_DIRECTORY}/{PAGE_FILE}",
    RunRecord.file_name,
)
LEGACY_REPORT_LISTING = ".written"
"""Lists the files of a report that was written before directories had ledgers."""


def check_run_directory(directory: Path, setting: str = "--out") -> None:
    """Raise `UserError` if writing a run's files to `directory` would replace a user's file."""
    adopt_legacy_outputs(directory)
    check_replaceable([directory / name for name in RUN_FILES], setting)


def list_report_files(directory: Path) -> list[Path]:
    """List the existing files that a report in `directory` can have, except its page."""
    return [*directory.glob(RESULTS_FILE), *directory.glob("tables/*"), *directory.glob("figures/*")]


def read_record[R: Record](record_type: type[R], directory: Path) -> R | None:
    """Return the record of `record_type` in `directory`, or None if it is missing or invalid."""
    try:
        return record_type.read(directory) if (directory / record_type.file_name).is_file() else None
    except UserError:
        return None


def adopt_legacy_record(record_type: type[Record], directory: Path, names: Iterable[str]) -> None:
    """If the record in `directory` is valid and predates its ledger, adopt it and the files `names`."""
    if is_unrecorded(directory / record_type.file_name) and read_record(record_type, directory):
        adopt_outputs(directory / name for name in (*names, record_type.file_name))


def adopt_legacy_outputs(directory: Path) -> None:
    """Adopt the run, sweep and report files in `directory` that predate its ledger."""
    adopt_legacy_report(directory / REPORT_DIRECTORY)
    adopt_legacy_record(SweepRecord, directory, [RESULTS_FILE])
    if is_unrecorded(directory / RunRecord.file_name) and (run := read_record(RunRecord, directory)):
        names = [name for name in RUN_FILES if run.error is None and (name != CURVES_FILE or run.curves)]
        has_validation = any((cost.stage, cost.name) == ("predictions", "val") for cost in run.costs)
        names = [name for name in names if has_validation or name != VALIDATION_FILE]
        adopt_legacy_record(RunRecord, directory, names)
    # `uq-bench report DIR` writes one table to both paths, whatever else DIR contains.
    results, report_results = directory / RESULTS_FILE, directory / REPORT_DIRECTORY / RESULTS_FILE
    if is_unrecorded(results) and is_managed_file(report_results):
        adopt_outputs([results] if results.read_bytes() == report_results.read_bytes() else [])


def adopt_legacy_report(directory: Path) -> None:
    listing = directory / LEGACY_REPORT_LISTING
    if is_unrecorded(listing):
        listed = {directory / name for name in listing.read_text(errors="replace").splitlines()}
        paths = [path for path in (directory / PAGE_FILE, *list_report_files(directory)) if path in listed]
        adopt_outputs([*paths, listing])
