"""The on-disk format of a store entry: a directory of arrays, and a manifest with their checksums."""

import json
from contextlib import suppress
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ValidationError

from uq_bench.core.cache import Arrays, ChunkedArray
from uq_bench.core.digests import compute_file_digest
from uq_bench.core.errors import UserError
from uq_bench.records.run import CostRecord

FORMAT = 1
MANIFEST = "manifest.json"
SMALL_ARRAYS = "small.npz"
MIN_MMAP_BYTES = 2**20


class Manifest(BaseModel):
    format: int = FORMAT
    cost: CostRecord
    needs: list[CostRecord]
    """The costs of the entries that this entry depends on."""
    checksums: dict[str, str]


def write_arrays(directory: Path, arrays: Arrays) -> None:
    """Write `ChunkedArray` and arrays from `MIN_MMAP_BYTES` up as `.npy`, the rest to `SMALL_ARRAYS`."""
    small = {}
    for name, array in arrays.items():
        if isinstance(array, ChunkedArray):
            _write_rows(directory / f"{name}.npy", array)
        elif array.nbytes >= MIN_MMAP_BYTES:
            _write_rows(directory / f"{name}.npy", ChunkedArray(len(array), [array]))
        else:
            small[name] = array
    if small:
        np.savez(directory / SMALL_ARRAYS, allow_pickle=False, **small)


def _write_rows(path: Path, rows: ChunkedArray) -> None:
    """Stream `rows` to `path`. With a memory map instead, a full disk would raise SIGBUS."""
    with path.open("wb") as file:
        for chunk in rows.chunks:
            if not file.tell():
                header = np.lib.format.header_data_from_array_1_0(chunk)
                shape = (rows.count, *chunk.shape[1:])
                np.lib.format.write_array_header_1_0(file, header | {"shape": shape, "fortran_order": False})
            file.write(np.ascontiguousarray(chunk).data)


def read_arrays(directory: Path) -> dict[str, np.ndarray]:
    """Read every array that the manifest lists. Raise `FileNotFoundError` if one has been removed."""
    names = sorted(Manifest.model_validate_json((directory / MANIFEST).read_bytes()).checksums)
    paths = [directory / name for name in names if name != SMALL_ARRAYS]
    arrays = {path.stem: np.asarray(np.load(path, mmap_mode="c")) for path in paths}
    if SMALL_ARRAYS in names:
        with np.load(directory / SMALL_ARRAYS) as small:
            arrays |= small
    return arrays


def compute_checksums(directory: Path) -> dict[str, str]:
    return {path.name: compute_file_digest(path) for path in directory.glob("*.np[yz]")}


def is_intact(entry: Path, manifest: Manifest) -> bool:
    try:
        return all(
            compute_file_digest(entry / name) == checksum for name, checksum in manifest.checksums.items()
        )
    except FileNotFoundError:
        return False


def publish_entry(partial: Path, entry: Path) -> None:
    """Move the complete entry `partial` to `entry`, keeping any user's file that is there."""
    remove_entry(entry)
    if entry.exists():
        for path in sorted(partial.iterdir(), key=lambda path: path.name == MANIFEST):
            path.replace(entry / path.name)
    else:
        partial.rename(entry)


def remove_entry(entry: Path) -> None:
    """Delete the files that the manifest lists, and the directory if it is then empty."""
    if (entry / MANIFEST).exists():
        manifest = read_manifest(entry)
        for path in entry.glob("*.np[yz]"):
            if manifest is None or path.name in manifest.checksums:
                path.unlink()
        (entry / MANIFEST).unlink()
    with suppress(OSError):
        entry.rmdir()


def read_manifest(directory: Path) -> Manifest | None:
    """Return the manifest in `directory`, or None if it is missing or corrupt."""
    try:
        content = json.loads((directory / MANIFEST).read_bytes())
        if isinstance(content, dict) and content.get("format", FORMAT) != FORMAT:
            version = content["format"]
            raise UserError(f"{directory} has format {version}. Upgrade uq-bench, or change paths.store.")
        return Manifest.model_validate(content)
    except (FileNotFoundError, json.JSONDecodeError, UnicodeDecodeError, ValidationError):
        return None
