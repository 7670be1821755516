"""Discovery of the finished and unfinished runs under a list of directories."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple
from zipfile import is_zipfile

import numpy as np

from uq_bench.core.digests import compute_digest
from uq_bench.core.errors import UserError
from uq_bench.evaluation.per_sample import PerSampleResults
from uq_bench.records.run import (
    EXAMPLES_FILE,
    GEOMETRY_FILE,
    PREDICTIONS_FILE,
    TEST_KEY,
    RunRecord,
    SplitKey,
    SplitRecord,
    SweepRecord,
)
from uq_bench.records.splits import format_ood_name
from uq_bench.report.variants import get_run_name

ADVERSARIAL_SPLITS = (format_ood_name("adversarial"), format_ood_name("far_adversarial"))


@dataclass(eq=False)
class FinishedRun:
    """A finished run: its `run.json` record, and lazy access to the arrays in `directory`."""

    record: RunRecord
    directory: Path

    @cached_property
    def values(self) -> dict[SplitKey, dict[str, float]]:
        values: dict[SplitKey, dict[str, float]] = {}
        for result in self.record.results:
            values.setdefault((result.split, result.severity), {})[result.metric] = result.value
        return values

    @cached_property
    def split_indices(self) -> dict[SplitKey, list[int]]:
        """For each split key, the indices in `record.splits` of that split, or of those that it averages."""
        direct = {(split.name, split.severity): [index] for index, split in enumerate(self.record.splits)}
        averaged = [(key[1], index) for key, [index] in direct.items() if key[0] in self.record.averaged]
        return {
            key: direct.get(key) or [index for severity, index in averaged if key[1] in (severity, None)]
            for key in self.values
        }

    @cached_property
    def split_digests(self) -> dict[SplitKey, str]:
        """For each split key, a digest that is equal for runs evaluated on the same images."""
        return {
            key: compute_digest([_get_split_identity(self.record.splits[index]) for index in indices])
            for key, indices in self.split_indices.items()
        }

    def load_results(self, key: SplitKey) -> PerSampleResults:
        return LazyColumns(self, self.split_indices[key][0])

    def has_column(self, name: str) -> bool:
        return name in self.load_results(TEST_KEY)

    def list_split_keys(self, key: SplitKey) -> list[SplitKey]:
        """Return the keys of the splits that `key` averages, or `key` alone."""
        splits = (self.record.splits[index] for index in self.split_indices[key])
        return [(split.name, split.severity) for split in splits]

    @cached_property
    def geometry(self) -> dict[str, np.ndarray]:
        return self._load_optional_arrays(GEOMETRY_FILE)

    def load_examples(self) -> dict[str, np.ndarray]:
        return self._load_optional_arrays(EXAMPLES_FILE)

    def _load_optional_arrays(self, file_name: str) -> dict[str, np.ndarray]:
        path = self.directory / file_name
        return dict(np.load(path)) if is_zipfile(path) else {}


class LazyColumns(dict[str, np.ndarray]):
    """The per-sample results of one split. Each column is loaded on first access."""

    def __init__(self, finished: FinishedRun, split_index: int) -> None:
        self.archive, self.split_index = _open_archive(finished), split_index

    def __contains__(self, name: object) -> bool:
        return f"{self.split_index}/{name}" in self.archive

    def __missing__(self, name: str) -> np.ndarray:
        return self.setdefault(name, self.archive[f"{self.split_index}/{name}"])


@lru_cache(maxsize=100)
def _open_archive(finished: FinishedRun) -> Mapping[str, np.ndarray]:
    """Open the predictions archive. Cached, because opening costs more than reading a column."""
    return np.load(finished.directory / PREDICTIONS_FILE)


class UnfinishedRun(NamedTuple):
    name: str
    state: str
    cause: str
    directory: Path

    @property
    def last_line(self) -> str:
        """The last line of `cause`, which in a traceback names the exception."""
        return self.cause.strip().rpartition("\n")[2]


@dataclass
class RunCollection:
    finished: list[FinishedRun] = field(default_factory=list)
    unfinished: list[UnfinishedRun] = field(default_factory=list)
    commands: list[str] = field(default_factory=list)

    def add_run(self, directory: Path, name: str, sweep_id: str | None = None) -> None:
        """Add the run in `directory` to `finished` or `unfinished`.

        If its sweep differs from `sweep_id`, its results are kept, and `name` is also listed as missing.
        """
        try:
            run = RunRecord.read(directory) if (directory / RunRecord.file_name).exists() else None
        except UserError as error:
            self.unfinished.append(UnfinishedRun(name, "unreadable", str(error), directory))
            return
        if run is None or sweep_id not in (None, run.sweep):
            self.unfinished.append(UnfinishedRun(name, "missing", "It has not finished.", directory))
            if run is not None and run.error is None:
                self.add_run(directory, name)
        elif run.error is not None:
            self.unfinished.append(UnfinishedRun(str(get_run_name(run)), "failed", run.error, directory))
        elif not is_zipfile(directory / PREDICTIONS_FILE):
            cause = f"Its {PREDICTIONS_FILE} is missing or damaged. Delete it and run its command again."
            self.unfinished.append(UnfinishedRun(str(get_run_name(run)), "unreadable", cause, directory))
        else:
            self.finished.append(FinishedRun(run, directory))
            if sweep_id is None:
                self.commands.append(run.command)


def collect_runs(directories: Sequence[Path]) -> RunCollection:
    """Read every run and sweep under `directories`. Raise `UserError` if one of them contains none."""
    collection, visited = RunCollection(), set()
    for directory in dict.fromkeys(
        output for root in directories for output in _find_checked_outputs(root.resolve())
    ):
        identities: dict[Path, tuple[str, str | None]] = {directory: (directory.name, None)}
        if (directory / SweepRecord.file_name).exists():
            sweep = SweepRecord.read(directory)
            collection.commands.append(sweep.command)
            identities = {
                directory / run_directory: (str(name), sweep.id)
                for run_directory, name in sweep.cells.items()
            }
            earlier = [
                name for name in sweep.earlier_runs if (directory / name / RunRecord.file_name).exists()
            ]
            identities |= {directory / name: (name, None) for name in earlier}
        for run_directory, identity in identities.items():
            if run_directory not in visited:
                visited.add(run_directory)
                collection.add_run(run_directory, *identity)
    return collection


def _find_checked_outputs(directory: Path) -> list[Path]:
    if not directory.is_dir():
        raise UserError(f"There is no directory {directory}. Pass the output directory of a run or a sweep.")
    if not (outputs := list(_find_outputs(directory))):
        raise UserError(
            f"{directory} contains no run or sweep. Pass a directory that contains a run.json or sweep.json."
        )
    return outputs


def _find_outputs(directory: Path) -> Iterator[Path]:
    if any((directory / record.file_name).exists() for record in (SweepRecord, RunRecord)):
        yield directory
    else:
        for child in sorted(directory.iterdir()):
            if child.is_dir() and not child.is_symlink():
                yield from _find_outputs(child)


def _get_split_identity(split: SplitRecord) -> tuple[object, ...]:
    """Identify the images of `split`. Adversarial splits differ by network, but share their initial noise."""
    return split.severity, split.n if split.name in ADVERSARIAL_SPLITS else split.fingerprint
