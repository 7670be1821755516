"""`python -m uq_bench.report.tracking.upload run|sweep DIRECTORY`: upload its files as one wandb run."""

import io
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import wandb
from PIL import Image

from uq_bench.config.logger import Logger
from uq_bench.config.tracking import compute_settings_digest
from uq_bench.records.run import RunRecord, SweepRecord
from uq_bench.report.collect import FinishedRun, collect_runs
from uq_bench.report.details import build_unfinished_table
from uq_bench.report.groups import group_runs
from uq_bench.report.results import COLUMNS, build_run_rows, merge_rows
from uq_bench.report.sections import ReportSection, build_sections
from uq_bench.report.tables import Table
from uq_bench.report.tracking.arguments import create_init_arguments, describe_run
from uq_bench.report.tracking.metrics import get_epoch_metrics, get_summary_metrics, sanitize_keys
from uq_bench.report.tracking.session import log_epochs, start_run
from uq_bench.report.verdict_formats import build_verdict_table


def upload_run(directory: Path) -> None:
    run = RunRecord.read(directory)
    [section] = build_sections(group_runs([FinishedRun(run, directory)]))
    networks = sorted(cost.key for cost in run.costs if cost.stage == "network")
    identity = [
        run.cell,
        compute_settings_digest(run.config),
        networks,
        run.imported,
        run.splits[0].fingerprint,
    ]
    config = describe_run(run, section.group.entries[0].label)
    with start_run(create_init_arguments(run, directory, "cell", identity, config)) as wandb_run:
        log_epochs(wandb_run, map(sanitize_keys, get_epoch_metrics(run)))
        content = get_summary_metrics(run) | {"results": _convert_results(build_run_rows(run))}
        wandb_run.log(sanitize_keys(content | _convert_media(section, "")))


def upload_sweep(directory: Path) -> None:
    sweep, collection = SweepRecord.read(directory), collect_runs([directory])
    sweep_runs = (finished.record for finished in collection.finished if finished.record.sweep == sweep.id)
    tracked_runs = [run for run in sweep_runs if Logger.parse_values(run.config["logger"]).kind == "wandb"]
    if not tracked_runs:
        return
    groups = group_runs(collection.finished)
    content = {
        "cells/finished": len(collection.finished),
        "cells/unfinished": len(collection.unfinished),
        "results": _convert_results(merge_rows(groups)),
    }
    identity = tracked_runs[0].config["logger"].get("default_group") or sweep.id
    arguments = create_init_arguments(
        tracked_runs[0], directory, "summary", identity, {"command": sweep.command}
    )
    with start_run(arguments) as wandb_run:
        sections = list(build_sections(groups))
        if verdict := build_verdict_table(sections):
            content["tables/verdict"] = _convert_table(verdict)
        for section in sections:
            content |= _convert_media(section, f"{section.name}_")
        if collection.unfinished or wandb_run.resumed:  # an empty table replaces the earlier attempt's
            content["tables/unfinished"] = _convert_table(build_unfinished_table(collection.unfinished))
        wandb_run.log(sanitize_keys(content))


def _convert_media(section: ReportSection, prefix: str) -> dict[str, Any]:
    return {f"tables/{prefix}{table.name}": _convert_table(table) for table in section.tables} | {
        f"figures/{prefix}{figure.name}": wandb.Image(
            Image.open(io.BytesIO(figure.png)), caption=figure.caption
        )
        for figure in section.figures
    }


def _convert_table(table: Table) -> wandb.Table:
    headings, *rows = table.to_rows()
    return wandb.Table(columns=headings, data=[*rows])


def _convert_results(rows: Iterable[list[object]]) -> wandb.Table:
    data: list[Any] = list(rows)
    wandb.Table.MAX_ARTIFACT_ROWS = max(wandb.Table.MAX_ARTIFACT_ROWS, len(data))
    return wandb.Table(columns=[*COLUMNS], data=data)


if __name__ == "__main__":
    target, output_directory = sys.argv[1], Path(sys.argv[2]).absolute()
    {"run": upload_run, "sweep": upload_sweep}[target](output_directory)
