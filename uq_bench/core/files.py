"""Atomic writes, and the guard that keeps them from replacing a user's file.

Each output directory has an append-only ledger of the checksums of the files that were written to it.
A file is replaced or deleted only while its content matches one of those checksums.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from uq_bench.core.digests import compute_file_digest
from uq_bench.core.errors import UserError, format_truncated_list

LEDGER_NAME = ".uq-bench-files"
ANY_CHECKSUM, ABSENT_CHECKSUM = "*", "-"
PAYLOAD_DIRECTORIES = ("figures", "tables", "predictor")
"""Users iterate over these subdirectories, so their files are listed in the parent directory's ledger."""


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path in the directory of `path`, and rename it to `path` on success."""
    temporary_path = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def write_output(path: Path) -> Iterator[Path]:
    """Write `path` atomically and record its checksum. Raise `UserError` if it is the user's file."""
    check_replaceable([path])
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as temporary_path:
        yield temporary_path
        _append_checksum(
            path, compute_file_digest(temporary_path)
        )  # before the rename, so a crash leaves it recognized


def check_replaceable(paths: Iterable[Path], setting: str = "output path") -> None:
    """Raise `UserError` if a user's file occupies any of `paths`. `setting` is what selects another path."""
    conflicts = []
    for path in paths:
        if os.path.lexists(path) and not is_managed_file(path):
            conflicts.append(path)
        conflicts += [parent for parent in path.parents if parent.is_file()]
    if conflicts:
        raise UserError(
            f"Refusing to replace {format_truncated_list(dict.fromkeys(conflicts))}: not written by "
            f"uq-bench, or modified since. Move or delete it, or choose another {setting}."
        )


def is_managed_file(path: Path) -> bool:
    """Return whether `path` is a regular file that this package wrote, and is unmodified."""
    if path.is_symlink() or not path.is_file() or not (checksums := _read_checksums(path)):
        return False
    return checksums[-1] == ANY_CHECKSUM or compute_file_digest(path) in checksums


def remove_output(path: Path) -> None:
    """Delete `path` unless it is the user's file."""
    if is_managed_file(path):
        path.unlink(missing_ok=True)


def move_output(source: Path, destination: Path) -> None:
    """Rename `source` to `destination`, unless it is absent or the user's file."""
    if is_managed_file(source):
        check_replaceable([destination])
        _append_checksum(destination, compute_file_digest(source))
        source.replace(destination)


def reserve_output(path: Path) -> None:
    """Accept any content at `path` until `record_output`: for a file that bypasses `write_output`."""
    check_replaceable([path])
    _append_checksum(path, ANY_CHECKSUM)


def record_output(path: Path) -> None:
    """Declare that this package wrote the present content of `path`, if it has any."""
    _append_checksum(path, compute_file_digest(path) if path.exists() else ABSENT_CHECKSUM)


def is_unrecorded(path: Path) -> bool:
    """Return whether `path` is a file that its directory's ledger does not list."""
    return path.is_file() and not _read_checksums(path)


def adopt_outputs(paths: Iterable[Path]) -> None:
    """Record those of `paths` that exist and are unrecorded: the outputs of a release without ledgers."""
    for path in filter(is_unrecorded, paths):
        record_output(path)


def _read_checksums(path: Path) -> list[str]:
    ledger, key = _locate_entry(path)
    lines = ledger.read_text(encoding="ascii", errors="replace").splitlines() if ledger.is_file() else []
    return [line.removeprefix(f"{key} ") for line in lines if line.startswith(f"{key} ")]


def _append_checksum(path: Path, checksum: str) -> None:
    if _read_checksums(path)[-1:] != [checksum]:
        path.parent.mkdir(parents=True, exist_ok=True)
        ledger, key = _locate_entry(path)
        with ledger.open("a", encoding="ascii") as file:
            # The newline comes first, so that it terminates an entry that a full disk truncated.
            file.write(f"\n{key} {checksum}")


def _locate_entry(path: Path) -> tuple[Path, str]:
    """Return the ledger that covers `path`, and the key of `path` in it."""
    path = path.absolute()
    ledger, parent_ledger = path.with_name(LEDGER_NAME), path.parent.parent / LEDGER_NAME
    if path.parent.name in PAYLOAD_DIRECTORIES and not ledger.exists() and parent_ledger.exists():
        ledger = parent_ledger
    return ledger, quote(os.fsencode(path.relative_to(ledger.parent)))
