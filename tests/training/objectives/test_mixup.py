import pytest
import torch
from scipy import stats
from torch.testing import assert_close

from uq_bench.training.objectives.mixup import Mixup, RegMixup
from uq_bench.training.objectives.objective import TrainingContext

BATCH_SIZE = 16


@pytest.fixture
def create_transform(small_network):
    """Return an objective's seeded transform of a batch in which each image has its own class."""

    def create_transform(objective):
        objective.setup(TrainingContext(small_network, 100, torch.zeros(())))
        generator = torch.Generator().manual_seed(0)
        return lambda images: objective.transform_batch(images, torch.eye(BATCH_SIZE), generator)

    return create_transform


def test_images_and_targets_share_the_weight_and_the_permutation(create_transform):
    images = torch.rand(BATCH_SIZE, 3, 8, 6)
    mixed, targets = create_transform(Mixup(alpha=20.0))(images)
    assert_close(mixed, torch.einsum("ij,jchw->ichw", targets, images))
    weight = targets.diagonal().min()
    permutation_matrix = (targets - weight * torch.eye(BATCH_SIZE)) / (1 - weight)
    assert_close(permutation_matrix, torch.eye(BATCH_SIZE)[permutation_matrix.argmax(1)])
    assert_close(permutation_matrix.sum(0), torch.ones(BATCH_SIZE))


@pytest.mark.parametrize("alpha", [0.2, 20.0])
def test_weight_follows_the_beta_distribution(create_transform, alpha):
    transform, images = create_transform(Mixup(alpha=alpha)), torch.zeros(BATCH_SIZE, 1, 1, 1)
    weights = [transform(images)[1].diagonal().min().item() for _ in range(2000)]
    assert stats.kstest(weights, stats.beta(alpha, alpha).cdf).statistic < 0.04


def test_regmixup_appends_the_mixup_of_the_same_generator_state(create_transform):
    images = torch.rand(BATCH_SIZE, 3, 8, 6)
    mixed, targets = create_transform(Mixup(alpha=20.0))(images)
    expected = torch.cat([images, mixed]), torch.cat([torch.eye(BATCH_SIZE), targets])
    assert_close(create_transform(RegMixup(alpha=20.0))(images), expected, atol=0, rtol=0)
