"""A bank of training features: its selection, and a top-k search over it in bounded memory."""

from collections.abc import Callable

import torch
from torch import Tensor

from uq_bench.methods.batch import Batch, Batches

BANK_CHUNK_SIZE = 8192


def sample_bank(train: Batches, max_size: int, compute_rows: Callable[[Batch], Tensor]) -> Tensor:
    """Return at most `max_size` rows, at evenly spaced indices, because `train` may be sorted by class."""
    count, size = len(train), min(len(train), max_size)
    mask = torch.zeros(count, dtype=torch.bool).index_fill_(0, torch.arange(size) * count // size, True)
    bank, start = [], 0
    for rows in map(compute_rows, train):
        bank.append(rows[mask[start : start + len(rows)]])
        start += len(rows)
    return torch.cat(bank)


def find_top_similarities(
    bank: Tensor, count: int, compute_similarities: Callable[[Tensor], Tensor]
) -> Tensor:
    """Return each query's `count` largest similarities, in descending order, or all if `bank` has fewer rows.

    Args:
        compute_similarities: Maps C rows of `bank` to N × C values, for N queries.
    """
    top: list[Tensor] = []
    for chunk in bank.split(BANK_CHUNK_SIZE):
        candidates = torch.cat([*top, compute_similarities(chunk)], dim=1)
        top = [candidates.topk(min(count, candidates.shape[1])).values]
    return top[0]
