"""Checkpoint files, from which an interrupted training resumes."""

import io
from pathlib import Path
from typing import Any

import torch

from uq_bench.core.digests import compute_file_digest
from uq_bench.core.files import write_atomically


def load_checkpoint(directory: Path) -> dict[str, Any] | None:
    """Return the latest checkpoint whose name ends in its own digest, so never a damaged one."""
    intact = (path for path in directory.glob("*.ckpt") if path.stem.endswith(compute_file_digest(path)))
    path = max(intact, default=None)
    return None if path is None else torch.load(path, map_location="cpu", weights_only=True)


def save_checkpoint(checkpoint: dict[str, Any], directory: Path) -> None:
    """Write `checkpoint` as `<epoch>-<digest>.ckpt`, and then remove the earlier ones."""
    old_paths, content, unnamed = list(directory.glob("*.ckpt")), io.BytesIO(), directory / "unnamed"
    torch.save(checkpoint, content)  # written straight to a file, a full disk would not raise OSError
    with write_atomically(unnamed) as temporary_path:
        temporary_path.write_bytes(content.getbuffer())
    named = unnamed.replace(directory / f"{checkpoint['epoch']:06d}-{compute_file_digest(unnamed)}.ckpt")
    for path in set(old_paths) - {named}:
        path.unlink(missing_ok=True)
