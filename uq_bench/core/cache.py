"""The caching interface through which lower layers store arrays without importing the store."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from uq_bench.core.digests import compute_digest


@dataclass(frozen=True)
class ChunkedArray:
    """An array of `count` rows, produced in `chunks` so that it need not fit in memory."""

    count: int
    chunks: Iterable[np.ndarray]


Arrays = Mapping[str, np.ndarray | ChunkedArray]


class Cache(Protocol):
    def __call__(
        self, stage: str, name: str, identity: object, code: Sequence[str], compute: Callable[[], Arrays]
    ) -> dict[str, np.ndarray]:
        """Return the result of `compute`, keyed by `identity` and the source of the modules in `code`."""


def compute_uncached(
    stage: str, name: str, identity: object, code: Sequence[str], compute: Callable[[], Arrays]
) -> dict[str, np.ndarray]:
    """Implement `Cache` without caching: call `compute`, and concatenate chunked arrays in memory."""
    return {
        key: np.concatenate(list(value.chunks)) if isinstance(value, ChunkedArray) else value
        for key, value in compute().items()
    }


class MemoryCache:
    """An in-memory cache, through which the methods of one Python API call share results."""

    def __init__(self) -> None:
        self._entries: dict[str, dict[str, np.ndarray]] = {}

    def __call__(
        self, stage: str, name: str, identity: object, code: Sequence[str], compute: Callable[[], Arrays]
    ) -> dict[str, np.ndarray]:
        key = compute_digest(stage, identity, code)
        if key not in self._entries:
            self._entries[key] = compute_uncached(stage, name, identity, code, compute)
        return self._entries[key]
