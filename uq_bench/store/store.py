"""Caches each stage's output on disk, keyed by its settings, data and code.

An entry is `<stage>/<digest of settings and data>-<digest of code>`. It is written to `<entry>.partial`
and renamed, under a file lock that the OS releases if its holder exits. Removal takes the same lock.
Readers take no lock: a file that is removed during a read is a cache miss.
"""

import logging
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from filelock import AcquireReturnProxy, BaseFileLock, Timeout

from uq_bench.core.cache import Arrays
from uq_bench.core.digests import compute_digest
from uq_bench.core.locks import create_file_lock
from uq_bench.records.run import CostRecord
from uq_bench.store.code import compute_code_digest
from uq_bench.store.entries import (
    MANIFEST,
    Manifest,
    compute_checksums,
    is_intact,
    publish_entry,
    read_arrays,
    read_manifest,
    write_arrays,
)

log = logging.getLogger(__name__)

DATA_STAGES = ("images", "checks")
"""Data preparation stages. They count towards no method's cost, and a dry run needs them for its keys."""
MIXED_CODE = "mixed"
"""Replaces the code digest of an entry that was computed from an entry with a different code digest.

A file of this name marks a checkpoint directory that other code has written to.
"""


@dataclass
class CostTracker:
    """The costs of the entries that a computation requested, and the time and images spent on them."""

    costs: dict[str, CostRecord] = field(default_factory=dict)
    seconds: float = 0.0
    images: int = 0
    has_other_code: bool = False
    override: tuple[float, int] | None = None


class CacheMissError(Exception):
    """A `ReadOnlyStore` was asked for an entry that it would have to compute."""


class Store:
    """The on-disk implementation of `Cache`.

    Args:
        root: The store directory.
        ignore_code: Whether to reuse entries with a different code digest.
        count_images: Returns the number of images that have passed through a backbone so far.
    """

    def __init__(self, root: Path, ignore_code: bool = False, count_images: Callable[[], int] = int) -> None:
        self.root, self.ignore_code, self.count_images = root, ignore_code, count_images
        self._trackers = [CostTracker()]
        self._verified: set[Path] = set()
        self._warned: set[Path] = set()

    def __call__(
        self, stage: str, name: str, identity: object, code: Sequence[str], compute: Callable[[], Arrays]
    ) -> dict[str, np.ndarray]:
        """Return the arrays stored for `stage`, `identity` and `code`. On a miss, store `compute()`."""
        start_time, images = time.perf_counter(), self.count_images()
        expected = self.get_entry_path(stage, identity, code)
        loaded, reused = self._load_entry(expected), True
        if not loaded:
            self._check_writable(stage)
            with self._lock_entry(expected, name):
                loaded = self._load_entry(expected)
                if not loaded:
                    entry, manifest = self._compute_entry(expected, name, code, compute)
                    loaded, reused = (entry, manifest, read_arrays(entry)), False
        entry, manifest, arrays = loaded
        tracker = self._trackers[-1]
        for cost in [*manifest.needs, manifest.cost]:
            tracker.costs.setdefault(cost.key, cost.model_copy(update={"reused": True}) if reused else cost)
        tracker.seconds += time.perf_counter() - start_time
        tracker.images += self.count_images() - images
        tracker.has_other_code |= entry != expected
        return arrays

    def get_entry_path(self, stage: str, identity: object, code: Sequence[str]) -> Path:
        return self.root / stage / f"{compute_digest(identity)[:20]}-{compute_code_digest(code)[:12]}"

    def find_entry(self, expected: Path) -> tuple[Path, Manifest] | None:
        """Return the path and manifest of `expected` if its checksums match, or else None.

        With `ignore_code`, fall back to the newest intact entry that differs only in its code digest.
        """
        others = _list_variants(expected) if self.ignore_code else []
        others.sort(key=lambda path: get_modification_time(path / MANIFEST), reverse=True)
        for entry in [expected, *(path for path in others if not path.suffix)]:
            manifest = read_manifest(entry)
            if manifest and (entry in self._verified or is_intact(entry, manifest)):
                self._verified.add(entry)
                return entry, manifest
        return None

    def prepare_resume_directory(self, entry: Path) -> Path:
        """Create and return `get_resume_directory(entry)`. The caller must hold `create_entry_lock(entry)`.

        If it has no checkpoint and `ignore_code` is set, the newest checkpoint directory of other code
        replaces it, marked so that the finished entry is mixed. Without `ignore_code`, a marked directory
        is moved aside, and a warning is logged once if other code has stored the same settings.
        """
        self._check_writable(entry.parent.name)
        directory = get_resume_directory(entry)
        if not self.ignore_code and (directory / MIXED_CODE).exists():
            _replace_directory(directory, get_resume_directory(_get_mixed_entry(entry)))
        if not _get_checkpoint_time(directory):
            others = _list_variants(entry)
            unfinished = [path for path in others if path.suffix == ".resume" and _get_checkpoint_time(path)]
            finished = [path for path in others if not path.suffix and (path / MANIFEST).exists()]
            if self.ignore_code and unfinished:
                newest = max(unfinished, key=_get_checkpoint_time)
                log.info("  Resuming from %s, a checkpoint of other code (store.ignore_code=true)", newest)
                (newest / MIXED_CODE).touch()  # before the rename, so that a crash cannot leave it unmarked
                _replace_directory(newest, directory)
            elif not self.ignore_code and (finished or unfinished) and entry not in self._warned:
                self._warned.add(entry)
                log.warning(
                    "  The store has a %s network with the same settings but other code (%s), so this one "
                    "is trained from the start. Set store.ignore_code=true to %s it instead.",
                    "trained" if finished else "partly trained",
                    max(finished or unfinished, key=get_modification_time),
                    "reuse" if finished else "resume",
                )
        directory.mkdir(parents=True, exist_ok=True)
        return directory

    @contextmanager
    def track_costs(self) -> Iterator[CostTracker]:
        """Yield a tracker of the entries that are requested inside the `with` block."""
        self._trackers.append(CostTracker())
        try:
            yield self._trackers[-1]
        finally:
            self._trackers.pop()

    def override_cost(self, seconds: float, images: float) -> None:
        """Override the measured cost of the entry being computed, as for a resumed training."""
        self._trackers[-1].override = (seconds, int(images))

    def _check_writable(self, stage: str) -> None:
        """Raise `CacheMissError` if this store may not compute `stage`."""

    def _load_entry(self, expected: Path) -> tuple[Path, Manifest, dict[str, np.ndarray]] | None:
        with suppress(FileNotFoundError):
            if match := self.find_entry(expected):
                return *match, read_arrays(match[0])
        return None

    def _compute_entry(
        self, entry: Path, name: str, code: Sequence[str], compute: Callable[[], Arrays]
    ) -> tuple[Path, Manifest]:
        if entry.exists():
            log.warning("  %s is corrupt and will be recomputed", entry)
        partial = entry.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()
        try:
            start_time, images = time.perf_counter(), self.count_images()
            with self.track_costs() as tracker:
                write_arrays(partial, compute())
            seconds = time.perf_counter() - start_time - tracker.seconds
            seconds, images = tracker.override or (seconds, self.count_images() - images - tracker.images)
            # `compute` may have been the first to import a helper module, after an edit.
            has_code_changed = not entry.name.endswith(compute_code_digest(code)[:12])
            if (
                tracker.has_other_code
                or has_code_changed
                or (get_resume_directory(entry) / MIXED_CODE).exists()
            ):
                entry = _get_mixed_entry(entry)
            cost = CostRecord(
                key=entry.relative_to(self.root).as_posix(),
                stage=entry.parent.name,
                name=name,
                seconds=seconds,
                images=images,
                bytes=sum(path.stat().st_size for path in partial.iterdir()),
            )
            checksums = compute_checksums(partial)
            manifest = Manifest(cost=cost, needs=list(tracker.costs.values()), checksums=checksums)
            (partial / MANIFEST).write_text(manifest.model_dump_json(indent=1), encoding="utf-8")
            publish_entry(partial, entry)
            shutil.rmtree(get_resume_directory(partial), ignore_errors=True)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        self._verified.add(entry)
        return entry, manifest

    def _lock_entry(self, entry: Path, name: str) -> AcquireReturnProxy:
        entry.parent.mkdir(parents=True, exist_ok=True)
        lock = create_entry_lock(entry)
        try:
            return lock.acquire(timeout=2)
        except Timeout:
            log.info("  Waiting for another process to finish %s (%s)", name, entry.parent.name)
        return lock.acquire()


class ReadOnlyStore(Store):
    """Raises `CacheMissError` on a miss in any stage but `DATA_STAGES`."""

    def _check_writable(self, stage: str) -> None:
        if stage not in DATA_STAGES:
            raise CacheMissError


def get_resume_directory(entry: Path) -> Path:
    """Return the checkpoint directory of `entry`, which is removed when the entry is complete."""
    return entry.with_suffix(".resume")


def create_entry_lock(entry: Path) -> BaseFileLock:
    return create_file_lock(entry.with_name(f"{_get_settings_digest(entry)}.lock"))


def get_modification_time(path: Path) -> float:
    """Return the mtime of `path`, or 0 if another process has removed it."""
    try:
        return path.stat().st_mtime
    except FileNotFoundError:
        return 0.0


def _get_settings_digest(entry: Path) -> str:
    return entry.name.partition("-")[0]


def _list_variants(entry: Path) -> list[Path]:
    """Return the directories with the settings digest of `entry` and a different code digest."""
    pattern = f"{_get_settings_digest(entry)}-*/"
    return [path for path in entry.parent.glob(pattern) if path.stem != entry.name]


def _get_mixed_entry(entry: Path) -> Path:
    return entry.with_name(f"{_get_settings_digest(entry)}-{MIXED_CODE}")


def _get_checkpoint_time(directory: Path) -> float:
    """Return the modification time of the newest checkpoint in `directory`, or 0 if there is none."""
    return max(map(get_modification_time, directory.glob("*.ckpt")), default=0.0)


def _replace_directory(source: Path, destination: Path) -> None:
    shutil.rmtree(destination, ignore_errors=True)
    source.rename(destination)
