"""Thumbnails of the most confident errors and the least certain test images, for the report."""

from pathlib import Path

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from uq_bench.core.files import remove_output, write_output
from uq_bench.data.splits import StoredSplit, to_images
from uq_bench.evaluation.per_sample import PerSampleResults
from uq_bench.pipeline.geometry import POINT_SHAPE
from uq_bench.records.run import EXAMPLES_FILE

EXAMPLE_COUNT = 12
MAX_THUMBNAIL_SIDE = 64


def write_examples(test: StoredSplit, results: PerSampleResults, directory: Path) -> None:
    """Write the indices and thumbnails of the examples that `results` selects from `test`."""
    if test.shape == POINT_SHAPE:
        remove_output(directory / EXAMPLES_FILE)
        return
    ascending = np.argsort(results["log_odds"], kind="stable")
    errors = ascending[results["rank"][ascending] > 0]
    selections = {"error": errors[::-1][:EXAMPLE_COUNT], "uncertain": ascending[:EXAMPLE_COUNT]}
    rows = np.union1d(*selections.values())
    [pixels] = test.iterate_pixels([rows])
    thumbnails = create_thumbnails(pixels)
    arrays: dict[str, np.ndarray] = {}
    for name, indices in selections.items():
        arrays |= {f"{name}_indices": indices, f"{name}_thumbnails": thumbnails[rows.searchsorted(indices)]}
    with write_output(directory / EXAMPLES_FILE) as path:
        np.savez(path, allow_pickle=False, **arrays)


def create_thumbnails(pixels: Tensor) -> np.ndarray:
    """Reduce NHWC `pixels` to at most `MAX_THUMBNAIL_SIDE` a side, as `uint8` with 1 or 3 channels."""
    images = to_images(pixels[..., : 3 if pixels.shape[-1] >= 3 else 1])
    if (scale := MAX_THUMBNAIL_SIDE / max(images.shape[2:])) < 1:
        size = [max(round(scale * side), 1) for side in images.shape[2:]]
        images = F.interpolate(images, size, mode="area")
    return images.mul(255).round().byte().permute(0, 2, 3, 1).numpy()
