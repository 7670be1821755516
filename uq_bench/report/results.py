"""`results.csv` and `curves.csv`."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from uq_bench.core.files import write_output
from uq_bench.records.run import MetricRecord, RunId, RunRecord
from uq_bench.report.groups import ComparisonGroup
from uq_bench.report.tables import format_csv
from uq_bench.report.variants import get_run_name

COLUMNS = [*RunId._fields, *MetricRecord._fields]


def build_run_rows(run: RunRecord) -> list[list[object]]:
    run_id = get_run_name(run)
    return [_build_row(run_id, result) for result in run.results]


def merge_rows(groups: Sequence[ComparisonGroup]) -> Iterator[list[object]]:
    """Yield the `results.csv` rows of `groups`. A result that two runs share is yielded once."""
    for entry in (entry for group in groups for entry in group.entries):
        for finished in entry.runs:
            run_id = entry.name._replace(seed=finished.record.cell.seed)
            for result in finished.record.results:
                if entry.runs_by_split[result.split, result.severity][run_id.seed] is finished:
                    yield _build_row(run_id, result)


def format_results_csv(rows: Iterable[list[object]]) -> str:
    return format_csv([COLUMNS, *rows])


def format_curves_csv(run: RunRecord) -> str:
    names = list(run.curves[0])
    rows = (
        [member, epoch, *values]
        for member, curves in enumerate(run.curves)
        for epoch, values in enumerate(zip(*(curves[name] for name in names), strict=True), start=1)
    )
    return format_csv([["member", "epoch", *names], *rows])


def write_file(path: Path, content: str | bytes) -> None:
    with write_output(path) as temporary_path:
        temporary_path.write_bytes(content.encode(errors="replace") if isinstance(content, str) else content)


def _build_row(run_id: RunId, result: MetricRecord) -> list[object]:
    split, severity, *rest = result
    return [*run_id, split, int(severity) if severity is not None and severity % 1 == 0 else severity, *rest]
