"""`uq-bench store list` and `prune`."""

import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from itertools import groupby
from pathlib import Path

from filelock import Timeout
from tqdm import tqdm

from uq_bench.core.errors import UserError
from uq_bench.store.entries import read_manifest, remove_entry
from uq_bench.store.store import MIXED_CODE, create_entry_lock, get_modification_time

ENTRY_PATTERN = re.compile(rf"[0-9a-f]{{20}}-([0-9a-f]{{12}}|{MIXED_CODE})(\.partial|\.resume)?")


def list_store(root: Path) -> str:
    """Return a table of the entry count and size of each stage, and a line for each network."""
    entries = _list_entries(root)
    lines = [f"{stage:<12}{_format_summary(list(group))}" for stage, group in groupby(entries, _get_stage)]
    lines.append(f"{'all':<12}{_format_summary(entries)}")
    for entry in sorted(filter(_is_network, entries), key=get_modification_time):
        manifest = read_manifest(entry)
        status = manifest and f"{manifest.cost.name}; trained in {manifest.cost.seconds:,.0f} s"
        timestamp = f"{datetime.fromtimestamp(get_modification_time(entry)):%Y-%m-%d %H:%M}"
        size = _format_size(_count_bytes(entry))
        lines.append(f"  network/{entry.name}  {timestamp}  {size:>8}  {status or 'unfinished'}")
    return "\n".join(lines)


def prune_store(root: Path, networks: bool) -> str:
    """Delete the entries under `root`, trained networks only if `networks`, and return a summary.

    Entries that another process has locked, and files that the store did not write, are skipped.
    """
    entries, freed_bytes, removed_count = _list_entries(root), 0, 0
    selected = [entry for entry in entries if networks or not _is_network(entry)]
    for entry in selected:
        with suppress(Timeout, FileNotFoundError), create_entry_lock(entry).acquire(0):
            size = _count_bytes(entry)
            if entry.suffix:
                shutil.rmtree(entry)
            else:
                remove_entry(entry)
            freed_bytes += size - _count_bytes(entry)
            removed_count += 1
    hint = " Networks were kept; --networks removes them." if len(selected) < len(entries) else ""
    return f"Removed {removed_count} entries and freed {_format_size(freed_bytes)}.{hint}"


def _list_entries(root: Path) -> list[Path]:
    if not root.is_dir():
        raise UserError(f"There is no store at {root}. Set paths.store=DIR.")
    return sorted(path for path in root.glob("*/*") if ENTRY_PATTERN.fullmatch(path.name) and path.is_dir())


def _get_stage(entry: Path) -> str:
    return entry.parent.name


def _is_network(entry: Path) -> bool:
    return _get_stage(entry) == "network" and entry.suffix != ".partial"


def _format_summary(entries: Sequence[Path]) -> str:
    return f"{len(entries):>7} entries{_format_size(sum(map(_count_bytes, entries))):>10}"


def _count_bytes(entry: Path) -> int:
    byte_count = 0
    for path in filter(Path.is_file, entry.rglob("*")):
        with suppress(FileNotFoundError):  # a running sweep renames and removes files
            byte_count += path.stat().st_size
    return byte_count


def _format_size(byte_count: int) -> str:
    return tqdm.format_sizeof(byte_count, "B")
