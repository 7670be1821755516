"""`uq-bench score`: converts a file of external predictions to a run, and builds its report."""

import shlex
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from secrets import token_hex
from zipfile import is_zipfile

import numpy as np
from scipy.special import entr, softmax

from uq_bench.core.digests import compute_digest
from uq_bench.core.errors import UserError, format_truncated_list
from uq_bench.core.files import check_replaceable, write_output
from uq_bench.evaluation.per_sample import (
    PerSampleResults,
    compute_per_sample_results,
    compute_split_metrics,
    write_per_sample_results,
)
from uq_bench.evaluation.prediction_files.ambiguity import check_class_columns, check_no_integer_column
from uq_bench.evaluation.prediction_files.npz import read_npz
from uq_bench.evaluation.prediction_files.pairing import compute_pairing
from uq_bench.evaluation.prediction_files.predictions import Predictions, SplitRows, iterate_chunks
from uq_bench.evaluation.prediction_files.table import read_table
from uq_bench.records.directories import REPORT_DIRECTORY, RESULTS_FILE, check_run_directory, read_record
from uq_bench.records.run import PREDICTIONS_FILE, MetricRecord, RunId, RunRecord, SplitRecord, SweepRecord
from uq_bench.report.build import build_report, write_run_files

NOTE = "These predictions are external, so their cost is unknown."
UNSUPPORTED_SUFFIXES = (".xlsx", ".xls", ".ods", ".npy", ".parquet", ".gz", ".pt", ".pth", ".pkl")
DEFAULT_ROOT = Path("outputs", "scored")


def score_file(
    path: Path,
    value_type: str | None,
    ignore: Sequence[str],
    name: str | None,
    directory: Path | None,
    command: str,
    trust_header: bool = False,
) -> str:
    """Write the run and the report for the predictions in `path`, and return a summary for the terminal.

    Args:
        value_type: `logits`, `probs`, or None to infer it from the file.
        ignore: Names of columns that are not classes.
        name: The method name in the report. The default is the stem of `path`.
        directory: The output directory. The default is under `DEFAULT_ROOT`.
        command: The command line to record in the run.
        trust_header: Accept columns that might not be classes.
    """
    name = name or path.stem
    directory = directory or _select_output_directory(path, name)
    _check_output_directory(directory, path)
    try:
        predictions = _read_predictions(path, ignore, value_type)
        value_type = predictions.resolve_kind(value_type)
        predictions.check_values(value_type)
        check_no_integer_column(predictions, value_type)
        splits = list(predictions.iterate_splits())
        if not trust_header:
            check_class_columns(predictions, value_type, splits)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None

    classes = predictions.classes.names
    records, sample_results, results, notes = [], [], [], [NOTE]
    for split in splits:
        columns = _compute_sample_results(predictions, value_type, split, f"{name} on {split.name}")
        pairing = compute_pairing(split, predictions.image_name_columns, columns)
        sample_results.append({column: values[pairing.order] for column, values in columns.items()})
        notes += [pairing.note] if pairing.note else []
        row_count = len(split.rows)
        records.append(
            SplitRecord(name=split.name, severity=None, n=row_count, fingerprint=pairing.fingerprint)
        )
        metrics = compute_split_metrics(sample_results[-1], sample_results[0], len(classes))
        results += [MetricRecord(split.name, None, *metric, row_count) for metric in metrics.items()]
    run = RunRecord(
        cell=RunId("external", "external", "plain", name, "", 0),
        sweep=token_hex(4),
        command=command,
        # The report labels runs of the same name by the `method` settings in which they differ.
        config={"method": {"file": str(path), "working_directory": str(Path.cwd())}},
        environment={name: version(name) for name in ("uq-bench", "numpy")},
        classes=classes,
        splits=records,
        results=results,
        notes=notes,
    )
    with write_output(directory / PREDICTIONS_FILE) as partial:
        write_per_sample_results(sample_results, partial)
    write_run_files(run, directory)
    run.write(directory)
    names = format_truncated_list(classes, 12)
    summary = f"{path}: {len(predictions.values):,} rows, {len(classes)} classes ({names})"
    return f"{summary}\n\n{build_report([directory])}"


def _read_predictions(path: Path, ignore: Sequence[str], value_type: str | None) -> Predictions:
    if path.suffix.lower() in UNSUPPORTED_SUFFIXES:
        raise UserError("The format is unsupported. Save it as CSV, or with its labels as NPZ.")
    if is_zipfile(path):
        return read_npz(path)
    if path.suffix.lower() == ".npz" and path.is_file():
        raise UserError("The file is truncated, or not an NPZ archive. Save it again with np.savez.")
    return read_table(path, ignore, value_type)


def _compute_sample_results(
    predictions: Predictions, value_type: str, split: SplitRows, source: str
) -> PerSampleResults:
    parts = []
    for chunk in iterate_chunks(predictions.values, len(split.rows)):
        log_probs = predictions.compute_log_probs(split.rows[chunk], value_type)
        scores = {"entropy": entr(softmax(log_probs, axis=1)).sum(1)}
        labels = None if split.labels is None else split.labels[chunk]
        parts.append(compute_per_sample_results(log_probs, scores, labels, source))
    return {column: np.concatenate([part[column] for part in parts]) for column in parts[0]}


def _has_source(run: RunRecord, path: Path) -> bool:
    if not run.config:  # stored before runs recorded their source
        return path in map(Path, shlex.split(run.command)[2:])
    source = run.config.get("method", {})
    source_path = Path(source.get("working_directory", ""), source.get("file", ""))
    return run.cell.dataset == "external" and path.resolve() == source_path.resolve()


def _has_other_run(directory: Path, path: Path) -> bool:
    run = read_record(RunRecord, directory)
    return (directory / SweepRecord.file_name).exists() or (run is not None and not _has_source(run, path))


def _select_output_directory(path: Path, name: str) -> Path:
    """Return `DEFAULT_ROOT / name`, with a digest of `path` appended if another file's run is there."""
    directory, alternative = (
        DEFAULT_ROOT / name,
        DEFAULT_ROOT / f"{name}-{compute_digest(str(path.resolve()))[:8]}",
    )
    return alternative if alternative.exists() or _has_other_run(directory, path) else directory


def _check_output_directory(directory: Path, path: Path) -> None:
    if _has_other_run(directory, path):
        raise UserError(
            f"{directory} contains a run or a sweep that does not come from {path}. Choose another --out."
        )
    check_run_directory(directory)
    check_replaceable([directory / REPORT_DIRECTORY / RESULTS_FILE], "--out")
