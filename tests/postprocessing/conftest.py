from types import SimpleNamespace

import pytest
import torch
from torch import nn


@pytest.fixture
def problem():
    """A linear head on given features. Feature 0 is always 0 in training, and class 4 has no images."""
    torch.manual_seed(0)
    labels = torch.arange(300) % 4
    train = (torch.randn(300, 12) + 2 * torch.randn(4, 12)[labels]).relu()
    train[:, 0] = 0
    head, test = nn.Linear(12, 5).requires_grad_(False), 2 * torch.rand(30, 12)
    test[0], test[:20, 0] = 0, 0
    arrays = {"train": train, "test": test, "weight": head.weight, "bias": head.bias}
    return SimpleNamespace(
        head=head,
        loader=list(zip(train.split(64), labels.split(64), strict=True)),
        images=test,
        labels=labels.numpy(),
        **{name: tensor.double().numpy() for name, tensor in arrays.items()},
    )
