"""Compares a trained network's predictions at the configured input size and at other sizes."""

from contextlib import suppress

import torch
from torch import Tensor
from torch.nn import functional as F

from uq_bench.networks.heads.head import log_softmax
from uq_bench.networks.inference import apply_in_chunks
from uq_bench.networks.network import Network

ALTERNATIVE_SCALES = (0.5, 0.75, 0.875, 8 / 7, 4 / 3, 2.0)


@torch.no_grad()
def score_input_sizes(network: Network, images: Tensor, labels: Tensor) -> list[float]:
    """Return the mean probability of `labels` on `images`, then at each other supported size."""

    def score_size(size: tuple[int, ...]) -> float:
        logits = apply_in_chunks(
            lambda chunk: network(F.interpolate(chunk, size, mode="bicubic", antialias=True)), images
        )
        return float(log_softmax(logits).gather(1, labels[:, None]).exp().mean())

    input_size = tuple(images.shape[2:])
    other_sizes = {tuple(max(round(side * scale), 1) for side in input_size) for scale in ALTERNATIVE_SCALES}
    scores = [score_size(input_size)]
    for size in sorted(other_sizes - {input_size}):
        with suppress(RuntimeError, AssertionError, ValueError):  # the architecture rejects this size
            scores.append(score_size(size))
    return scores
