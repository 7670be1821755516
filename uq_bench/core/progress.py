"""Progress bars, shown only on a terminal and after a delay of 0.5 s."""

from collections.abc import Iterable
from typing import cast

from tqdm import tqdm


def create_progress_bar[T](items: Iterable[T] | None, label: str, total: int | None = None) -> "tqdm[T]":
    bar = tqdm(items, desc=label, total=total, disable=None, leave=False, delay=0.5, dynamic_ncols=True)
    return cast("tqdm[T]", bar)
