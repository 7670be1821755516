"""The Variational Classifier's prior means: one vector m_y for each class."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class LearnedMeans(nn.Module):
    """Trainable means (K × d), initialised along the rows of `classifier_weight`.

    The gradients of both loss terms then agree. The means converge slowly, so a random initialisation loses
    percentage points of accuracy in a short training. `after_relu` makes the initial means non-negative.
    """

    def __init__(self, classifier_weight: Tensor, after_relu: bool) -> None:
        super().__init__()
        initial_means = classifier_weight.detach() / classifier_weight.detach().square().mean().sqrt()
        self.means = nn.Parameter(math.sqrt(2) * initial_means.relu() if after_relu else initial_means)

    def forward(self) -> Tensor:
        return self.means


class OrthogonalMeans(nn.Module):
    """Fixed orthonormal directions (K × d), multiplied by a fixed or trainable `radius`."""

    directions: Tensor

    def __init__(self, class_count: int, dimensions: int, radius: float, learn_radius: bool) -> None:
        super().__init__()
        self.register_buffer("directions", create_orthogonal_directions(class_count, dimensions))
        self.radius = nn.Parameter(torch.tensor(float(radius)), requires_grad=learn_radius)

    def forward(self) -> Tensor:
        return self.radius * self.directions


def create_orthogonal_directions(class_count: int, dimensions: int) -> Tensor:
    """Return `class_count` × `dimensions` directions, orthonormal if `class_count` ≤ `dimensions`."""
    if class_count > dimensions:
        # A Johnson–Lindenstrauss projection of the identity's rows, which are then nearly orthonormal.
        return torch.randn(class_count, dimensions) / math.sqrt(dimensions)
    # The classes use disjoint coordinates. No entry is negative, so ReLU features can equal a mean.
    return F.normalize(F.one_hot(torch.arange(dimensions) % class_count).T.float())
