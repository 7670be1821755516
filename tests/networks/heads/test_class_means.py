import math

import pytest
import torch
from torch.testing import assert_close

from uq_bench.networks.heads.class_means import OrthogonalMeans, create_orthogonal_directions


@pytest.mark.parametrize(("class_count", "dimensions"), [(2, 2), (10, 64), (7, 8)])
def test_directions_are_orthonormal_and_non_negative(class_count, dimensions):
    directions = create_orthogonal_directions(class_count, dimensions)
    assert_close(directions @ directions.T, torch.eye(class_count))
    assert directions.min() >= 0


@pytest.mark.parametrize(("class_count", "dimensions"), [(100, 64), (1000, 512)])
def test_more_classes_than_dimensions_are_nearly_orthonormal(class_count, dimensions):
    directions = create_orthogonal_directions(class_count, dimensions)
    errors = directions @ directions.T - torch.eye(class_count)
    assert directions.shape == (class_count, dimensions)
    assert errors.abs().max() < math.sqrt(8 * math.log(class_count) / dimensions)  # Johnson–Lindenstrauss
    assert errors.std() == pytest.approx(dimensions**-0.5, rel=0.1)


def test_projection_is_seeded_and_in_state_dict():
    def create_means(seed):
        torch.manual_seed(seed)
        return OrthogonalMeans(9, 4, 8.0, learn_radius=False)

    first, second = create_means(0), create_means(1)
    assert torch.equal(first(), create_means(0)()) and not torch.equal(first(), second())
    second.load_state_dict(first.state_dict())
    assert torch.equal(first(), second())


@pytest.mark.parametrize("learn_radius", [False, True])
def test_only_the_radius_can_be_learned(learn_radius):
    means = OrthogonalMeans(3, 5, 8, learn_radius)
    assert_close(means().norm(dim=1), torch.full([3], 8.0))
    assert [name for name, parameter in means.named_parameters() if parameter.requires_grad] == [
        "radius"
    ] * learn_radius
