"""Input normalisation statistics for networks that are trained from scratch."""

import numpy as np
import torch

from uq_bench.data.splits import Split


def compute_channel_statistics(split: Split) -> dict[str, np.ndarray]:
    """Return the per-channel `mean` and `std` of `split`. A constant channel gets `std` 1.

    They are rounded to 3 decimals: they enter a network's store key, and sums differ between machines.
    """
    moments = torch.zeros(2, split.shape[0], dtype=torch.float64)
    for images in split.iterate_batches(torch.device("cpu")):
        batch_moments = torch.stack([images.mean((2, 3)), images.square().mean((2, 3))])
        moments += batch_moments.double().sum(1) / len(split)
    std = (moments[1] - moments[0] ** 2).clamp(min=0).sqrt()
    return {"mean": moments[0].numpy().round(3), "std": std.where(std > 1e-3, 1.0).numpy().round(3)}
