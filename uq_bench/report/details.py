"""Detail tables: fit notes, class angles, conformal sets, splits, unfinished runs and versions."""

from collections.abc import Iterator, Sequence

import numpy as np

from uq_bench.records.run import TEST_KEY
from uq_bench.records.splits import SplitKind
from uq_bench.report.collect import RunCollection, UnfinishedRun
from uq_bench.report.groups import ComparisonGroup, MethodResult, group_by
from uq_bench.report.tables import METHOD, Cell, Heading, NumberCell, Table, format_count, format_summary


def build_detail_tables(group: ComparisonGroup) -> Iterator[Table]:
    angles = [_build_angle_row(entry) for entry in group.entries if "angles" in entry.seed_runs[0].geometry]
    if angles:
        headings = [
            METHOD,
            *_create_headings("Mean angle (°)", "Least angle (°)", "Closest class", "And class"),
        ]
        note = "Between class embeddings, in the first seed's network."
        yield Table("angles", "Angles between classes", headings, angles, note)
    notes: list[list[Cell]] = [
        [
            entry.label,
            "; ".join(
                f"seed {finished.record.cell.seed}: {', '.join(finished.record.notes)}" for finished in runs
            ),
        ]
        for entry in group.entries
        if (runs := [finished for finished in entry.seed_runs if finished.record.notes])
    ]
    if notes:
        yield Table("fits", "Fits and excluded images", [METHOD, *_create_headings("Notes")], notes)
    yield from _build_conformal_tables(group)
    yield _build_split_table(group)


def build_unfinished_table(runs: Sequence[UnfinishedRun]) -> Table:
    rows: list[list[Cell]] = [[run.name, run.state, run.last_line, str(run.directory)] for run in runs]
    return Table(
        "unfinished", "Failed or missing runs", _create_headings("Cell", "State", "Cause", "Folder"), rows
    )


def build_versions_table(collection: RunCollection) -> Table:
    pairs = dict.fromkeys(
        pair for finished in collection.finished for pair in finished.record.environment.items()
    )
    rows: list[list[Cell]] = [
        [name, "; ".join(version for _, version in versions)]
        for name, versions in group_by(pairs, lambda pair: pair[0]).items()
    ]
    return Table("versions", "Software and hardware", _create_headings("Name", "Version"), rows)


def _build_angle_row(entry: MethodResult) -> list[Cell]:
    first = entry.seed_runs[0]
    angles, classes = first.geometry["angles"], first.record.classes
    closest = (classes[index[angles.argmin()]] for index in np.triu_indices(len(classes), 1))
    degrees = (NumberCell(f"{value:.1f}", {"": float(value)}) for value in (angles.mean(), angles.min()))
    return [entry.label, *degrees, *closest]


def _build_conformal_tables(group: ComparisonGroup) -> Iterator[Table]:
    """Tabulate coverage and set size on the test split, and on the corruption mean at each severity."""
    names = {
        metric for run in group.runs for metric in run.values[TEST_KEY] if metric.startswith("coverage/")
    }
    split_keys = [TEST_KEY, *(key for key in group.get_split_keys(SplitKind.MEAN) if key[1] is not None)]
    rows: list[list[Cell]] = [
        [
            entry.label,
            rule,
            key[0] if key[1] is None else f"{key[0]} at {key[1]:g}",
            *(
                format_summary(entry.get_values(key, f"{metric}/{rule}"))
                for metric in ("coverage", "set_size")
            ),
        ]
        for entry in group.entries
        for rule in sorted(name.removeprefix("coverage/") for name in names)
        for key in split_keys
        if entry.get_values(key, f"coverage/{rule}")
    ]
    if rows:
        headings = [METHOD, *_create_headings("Rule", "Split", "Coverage", "Set size")]
        yield Table("conformal", "Conformal sets", headings, rows, "Mean ± sd over seeds.")


def _build_split_table(group: ComparisonGroup) -> Table:
    splits = dict.fromkeys(
        (split.name, split.n, split.fingerprint[:12])
        for finished in group.runs
        for split in (*finished.record.learned_from, finished.record.splits[0])
    )
    rows: list[list[Cell]] = [[name, format_count(size), fingerprint] for name, size, fingerprint in splits]
    return Table("images", "Images", _create_headings("Split", "Images", "Fingerprint"), rows)


def _create_headings(*names: str) -> list[Heading]:
    return [Heading("", name) for name in names]
