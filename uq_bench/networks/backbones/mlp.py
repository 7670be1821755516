"""A fully connected ReLU network."""

import math
from itertools import pairwise

from torch import nn

from uq_bench.core.options import PositiveInt
from uq_bench.data.sources.preprocessing import Shape


class Mlp(nn.Sequential):
    """Flattens the input, then applies a linear layer and a ReLU for each width in `hidden`."""

    def __init__(self, shape: Shape, *, hidden: list[PositiveInt]) -> None:
        super().__init__(nn.Flatten())
        for in_features, out_features in pairwise([math.prod(shape), *hidden]):
            self.extend([nn.Linear(in_features, out_features), nn.ReLU()])
