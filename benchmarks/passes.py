"""Counts the images that pass through any backbone of this process."""

from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

from uq_bench.core.counter import PassCounter


@contextmanager
def count_passes() -> Iterator[PassCounter]:
    total, add = PassCounter(), PassCounter.add

    def add_to_both(counter: PassCounter, image_count: int) -> None:
        add(counter, image_count)
        add(total, image_count)

    with patch.object(PassCounter, "add", add_to_both):
        yield total
