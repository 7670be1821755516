from functools import partial

import pytest
import torch
from torch import nn

from uq_bench.networks.heads.linear import LinearHead
from uq_bench.networks.network import Network
from uq_bench.training.objectives.objective import NetworkOutput, Objective, TrainingContext


@pytest.fixture
def small_network():
    torch.manual_seed(0)
    backbone = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten())
    return Network((3, 8, 6), backbone, partial(LinearHead, class_count=4))


@pytest.fixture
def create_unlabelled(small_network):
    """Return the images that an objective appends to a batch."""

    def create_unlabelled(objective, images, outliers=None):
        objective.setup(TrainingContext(small_network, 100, torch.zeros(()), outliers))
        all_images, targets = objective.transform_batch(images, torch.zeros(len(images), 4), None)
        assert torch.equal(all_images[: len(targets)], images)
        return all_images[len(targets) :]

    return create_unlabelled


@pytest.fixture
def compute_penalty():
    """Return an objective's loss on unlabelled logits, minus the cross-entropy of the labelled ones."""

    def compute_penalty(objective, unlabelled_logits):
        output = NetworkOutput(torch.zeros(1, 1), torch.zeros(1, 2), unlabelled_logits)
        arguments = (output, torch.eye(2)[:1], None)
        return objective.compute_loss(*arguments) - Objective().compute_loss(*arguments)

    return compute_penalty
