"""A write-once sequence of tensor lists, which moves to a temporary file above `MAX_MEMORY_BYTES`."""

import io
import weakref
from collections.abc import Iterable, Iterator
from tempfile import SpooledTemporaryFile
from typing import Any

import torch
from torch import Tensor

MAX_MEMORY_BYTES = 2**27


class TensorSpool:
    def __init__(self, items: Iterable[Iterable[Tensor | None]]) -> None:
        self._file = SpooledTemporaryFile(MAX_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._extents = [(self._file.tell(), self._file.write(_serialize(item))) for item in items]

    def __iter__(self) -> Iterator[Any]:
        for start, size in self._extents:
            self._file.seek(start)
            yield torch.load(io.BytesIO(self._file.read(size)), weights_only=True)


def _serialize(item: Iterable[Tensor | None]) -> bytes:
    """Serialize clones of the tensors, because `torch.save` writes the entire storage of a view."""
    buffer = io.BytesIO()
    torch.save([None if tensor is None else tensor.detach().clone() for tensor in item], buffer)
    return buffer.getvalue()
