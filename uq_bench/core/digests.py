"""XXH3-128 digests of settings, arrays and files."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import xxhash

from uq_bench.core.errors import UserError


def compute_digest(*parts: object) -> str:
    """Return the hex digest of `parts`, which are arrays or JSON-serializable values."""
    hasher = xxhash.xxh3_128()
    for part in parts:
        if isinstance(part, np.ndarray):
            hasher.update(f"{part.dtype}{part.shape}".encode())
            hasher.update(np.ascontiguousarray(part).data)
        else:
            hasher.update(json.dumps([part], sort_keys=True).encode())
    return hasher.hexdigest()


def compute_file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def compute_listing_digest(paths: Iterable[Path]) -> str:
    """Hash the path, size, mtime and ctime of each file. Unlike mtime, ctime cannot be reset."""
    hasher = xxhash.xxh3_128()
    for path in paths:
        try:
            stat = path.stat()
        except OSError as error:
            raise UserError(f"Cannot read {path} ({error.strerror}). Replace or remove it.") from None
        hasher.update(repr((str(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)).encode())
    return hasher.hexdigest()
