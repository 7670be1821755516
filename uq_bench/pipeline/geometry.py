"""Figure data that needs the predictor: angles between class embeddings, and 2-D confidence maps."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from uq_bench.core.cache import Cache
from uq_bench.core.digests import compute_digest
from uq_bench.core.files import write_output
from uq_bench.data.splits import Split
from uq_bench.evaluation.per_sample import compute_confidence
from uq_bench.networks.heads.head import Head
from uq_bench.pipeline.predict import predict_split
from uq_bench.records.run import GEOMETRY_FILE
from uq_bench.serialization.fitted import FittedPredictor

POINT_SHAPE = (2, 1, 1)
MAP_RESOLUTION = 100
MAP_WIDTHS = (1.0, 10.0)
"""The side lengths of the near and the far map. The data lie inside the unit square."""
MAX_POINTS = 1000


@dataclass
class PlaneGrid(Split):
    """A square grid about the centre of the unit square, in rows of rising y."""

    width: float
    name, shape = "plane", POINT_SHAPE

    @property
    def axis(self) -> np.ndarray:
        return 0.5 + self.width * np.linspace(-0.5, 0.5, MAP_RESOLUTION, dtype=np.float32)

    def __len__(self) -> int:
        return MAP_RESOLUTION**2

    @property
    def fingerprint(self) -> str:
        return compute_digest(self.name, self.axis)

    def iterate_batches(self, device: torch.device) -> Iterator[Tensor]:
        points = torch.from_numpy(np.stack(np.meshgrid(self.axis, self.axis), axis=-1)).view(-1, *POINT_SHAPE)
        return (points[rows].to(device) for rows in self.slices)


def write_geometry(predictor: FittedPredictor, test: Split, cache: Cache, directory: Path) -> None:
    arrays = compute_class_angles(predictor.method.network.head)
    if test.shape == POINT_SHAPE:
        arrays |= _compute_maps(predictor, test, cache)
    with write_output(directory / GEOMETRY_FILE) as path:
        np.savez(path, allow_pickle=False, **arrays)


@torch.no_grad()
def compute_class_angles(head: Head) -> dict[str, np.ndarray]:
    """Return the angle in degrees of each class pair, in `np.triu_indices` order; none for one logit."""
    if (embeddings := head.get_class_embeddings()) is None:
        return {}
    directions = F.normalize(embeddings.cpu().double())
    angles = (directions @ directions.T).clamp(-1, 1).arccos().rad2deg().float().numpy()
    return {"angles": angles[np.triu_indices(len(angles), 1)]}


def _compute_maps(predictor: FittedPredictor, test: Split, cache: Cache) -> dict[str, np.ndarray]:
    assert test.labels is not None
    planes = [PlaneGrid(width) for width in MAP_WIDTHS]
    results = [predict_split(predictor, plane, cache, with_scores=False) for plane in planes]
    return {
        "axes": np.stack([plane.axis for plane in planes]),
        "confidence": np.stack(
            [compute_confidence(result).reshape(MAP_RESOLUTION, MAP_RESOLUTION) for result in results],
            dtype="f4",
        ),
        "predicted": np.stack(
            [result["predicted"].reshape(MAP_RESOLUTION, MAP_RESOLUTION) for result in results]
        ),
        "points": torch.cat([*test.iterate_batches(torch.device("cpu"))]).flatten(1).numpy()[:MAX_POINTS],
        "labels": test.labels[:MAX_POINTS],
    }
