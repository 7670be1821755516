"""Prepares a sweep's output directory, so that neither a user's file nor an earlier run is lost."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import is_zipfile

from filelock import Timeout

from uq_bench.config.run import RunSpec
from uq_bench.config.sweep import SweepSpec
from uq_bench.core.digests import compute_digest
from uq_bench.core.files import (
    adopt_outputs,
    check_replaceable,
    is_unrecorded,
    move_output,
    record_output,
    reserve_output,
)
from uq_bench.core.locks import create_file_lock
from uq_bench.records.directories import RUN_FILES, check_run_directory, read_record
from uq_bench.records.run import PREDICTIONS_FILE, RunRecord, SweepRecord
from uq_bench.report.build import check_report_directory, write_run_files
from uq_bench.report.groups import format_settings
from uq_bench.serialization.manifest import PREDICTOR_DIRECTORY, PREDICTOR_FILES, check_predictor_directory

log = logging.getLogger(__name__)

DIRECTORY_SETTING = "hydra.run.dir or hydra.sweep.dir"
ARCHIVE_DIRECTORY = "earlier"
LOCK_NAME = ".uq-bench.lock"
HYDRA_FILES = ("config.yaml", "overrides.yaml", "hydra.yaml")
OPERATIONAL_SETTINGS = ("paths", "logger", "store", "download", "workers")
"""The config sections that do not distinguish one run from another."""


class SweepOutputs:
    def __init__(self, sweep_spec: SweepSpec) -> None:
        self.sweep_spec, self.directory = sweep_spec, sweep_spec.directory
        subdirectory = sweep_spec.hydra_config.hydra.output_subdir
        self._hydra_files = [] if subdirectory is None else [f"{subdirectory}/{name}" for name in HYDRA_FILES]

    def check_paths(self) -> None:
        """Raise `UserError` if the sweep would replace a user's file."""
        check_report_directory(
            self.directory, (run_spec.run_id for run_spec in self.sweep_spec.run_specs), DIRECTORY_SETTING
        )
        check_replaceable([self.directory / SweepRecord.file_name], DIRECTORY_SETTING)
        for run_spec in self.sweep_spec.run_specs:
            check_run_directory(run_spec.directory, DIRECTORY_SETTING)
            check_predictor_directory(run_spec.directory / PREDICTOR_DIRECTORY, DIRECTORY_SETTING)
            self._check_log_files(run_spec.directory)

    @contextmanager
    def lock_directory(self) -> Iterator[None]:
        """Exclude other sweeps, which would write to the same run directories."""
        lock = create_file_lock(self.directory / LOCK_NAME)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            log.info("Waiting for the command that is writing to %s", self.directory)
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def start_sweep(self) -> None:
        """Write the sweep's record, and archive each finished run that a different run would replace."""
        candidates = []
        if previous := read_record(SweepRecord, self.directory):
            # Records without `earlier_runs` omit the runs of all but the latest sweep.
            unlisted = [path.parent.name for path in sorted(self.directory.glob(f"*/{RunRecord.file_name}"))]
            candidates = [*previous.cells, *previous.earlier_runs, *unlisted]
        record = self.sweep_spec.create_record()
        record.earlier_runs = [
            name
            for name in dict.fromkeys([*candidates, "."])
            if name not in record.cells and _read_finished_run(self.directory / name)
        ]
        record.write(self.directory)
        for run_spec in self.sweep_spec.run_specs:
            if (run := _read_finished_run(run_spec.directory)) and not _has_same_settings(run, run_spec):
                self._archive_run(run, run_spec.directory)

    @contextmanager
    def reserve_job_files(self, directories: Iterable[Path]) -> Iterator[None]:
        """Reserve the files that jobs write without `write_output`. If interrupted, they stay reserved."""
        paths = []
        for directory in directories:
            paths += [*self._check_log_files(directory), directory / PREDICTIONS_FILE]
        for path in paths:
            reserve_output(path)
        yield
        for path in paths:
            record_output(path)

    def record_failure(self, run_spec: RunSpec, cause: str) -> None:
        if (run := _read_finished_run(run_spec.directory)) and run.sweep != run_spec.sweep_id:
            self._archive_run(run, run_spec.directory)
        run_spec.create_record(error=cause).write(run_spec.directory)

    def _archive_run(self, run: RunRecord, source: Path) -> None:
        """Move a run's files, with its record last: repeating this after a crash moves the remainder."""
        name = f"{ARCHIVE_DIRECTORY}/{compute_digest(run.sweep, run.cell)[:12]}"
        destination, record = self.directory / name, SweepRecord.read(self.directory)
        record.earlier_runs = list(dict.fromkeys([name, *record.earlier_runs]))
        record.write(self.directory)
        *result_files, record_file = RUN_FILES
        predictor_files = [f"{PREDICTOR_DIRECTORY}/{file}" for file in PREDICTOR_FILES]
        for file in (*result_files, *predictor_files, "run.log", *self._hydra_files, record_file):
            move_output(source / file, destination / file)
        if source == self.directory and is_zipfile(destination / PREDICTIONS_FILE):
            write_run_files(run, destination)  # its table and page were those of the whole directory
        log.info("Moved the earlier run '%s' from %s to %s", run.cell, source, destination)

    def _check_log_files(self, directory: Path) -> list[Path]:
        """Return the paths that Hydra writes in a job's directory, after checking that uq-bench owns them."""
        paths = [directory / name for name in ("run.log", *self._hydra_files)]
        if self._hydra_files and is_unrecorded(paths[-1]) and b"name: uq-bench\n" in paths[-1].read_bytes():
            adopt_outputs(paths)
        check_replaceable(paths, DIRECTORY_SETTING)
        return paths


def _read_finished_run(directory: Path) -> RunRecord | None:
    run = read_record(RunRecord, directory)
    return run if run and run.error is None else None


def _has_same_settings(run: RunRecord, run_spec: RunSpec) -> bool:
    """Compare the configs. For an identical command, ignore keys that an upgrade added or removed."""
    old, new = (
        dict(
            format_settings({key: value for key, value in config.items() if key not in OPERATIONAL_SETTINGS})
        )
        for config in (run.config, run_spec.config.model_dump())
    )
    keys = old.keys() & new.keys() if run.command == run_spec.command else old.keys() | new.keys()
    is_same_id = run.cell._replace(variant="") == run_spec.run_id._replace(variant="")
    return is_same_id and all(old.get(key) == new.get(key) for key in keys)
