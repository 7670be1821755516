"""Points in the plane, as images of two channels and one pixel."""

from abc import abstractmethod

import numpy as np
from sklearn.datasets import make_blobs, make_moons

from uq_bench.core.seeds import SeedName, derive_seed
from uq_bench.data.sources.source import LabelledImages, Part, Source

POINT_COUNT = 1000


class ToySource(Source):
    half_width: float
    """Half the side of the origin-centred square that maps to [0, 1]². It includes a margin."""

    @abstractmethod
    def sample_points(self, seed: int) -> tuple[np.ndarray, np.ndarray]: ...

    def read(self, part: Part) -> LabelledImages:
        points, labels = self.sample_points(derive_seed(SeedName.TOY, part) % 2**32)
        pixels = (0.5 + 0.5 * points / self.half_width).astype(np.float32)
        return LabelledImages(pixels[:, None, None, :], labels, [str(label) for label in np.unique(labels)])


class Moons(ToySource):
    half_width = 4.0

    def sample_points(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        points, labels = make_moons(POINT_COUNT, noise=0.15, random_state=seed)
        return points - [0.5, 0.25], labels


class Blobs(ToySource):
    half_width = 12.0

    def sample_points(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        centres = [[-3, -3], [-3, 3], [3, -3], [3, 3]]
        return make_blobs(POINT_COUNT, centers=centres, cluster_std=1.3, random_state=seed)
