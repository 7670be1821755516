from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def create_dataset(count, seed):
    """Create three overlapping classes, so that predictions are uncertain."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.arange(count) % 3
    images = torch.randn(count, 3, 4, 4, generator=generator) + 0.5 * torch.eye(3)[labels][:, :, None, None]
    return TensorDataset(images, labels)


@pytest.fixture(scope="session")
def data():
    sets = {"train": create_dataset(150, 0), "val": create_dataset(70, 1), "test": create_dataset(50, 2)}
    sets["calibration"] = create_dataset(60, 3)
    loaders = {name: DataLoader(dataset, batch_size=16) for name, dataset in sets.items()}
    images, labels = sets["test"].tensors
    return SimpleNamespace(
        **loaders, images=images, labels=labels, fitting={name: loaders[name] for name in ("train", "val")}
    )


def create_cnn():
    return nn.Sequential(
        *(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.Flatten()),
        *(nn.Linear(16, 8), nn.Tanh(), nn.Dropout(0.2), nn.Linear(8, 3)),
    )


@pytest.fixture(scope="session")
def weights(data):
    torch.manual_seed(0)
    model, (images, labels) = create_cnn(), data.train.dataset.tensors
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(30):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
    return model.state_dict()


@pytest.fixture
def untrained():
    torch.manual_seed(1)
    return create_cnn()


@pytest.fixture
def model(weights):
    """A trained model in train mode."""
    model = create_cnn()
    model.load_state_dict(weights)
    return model


@pytest.fixture
def passes(model):
    """The batch size of each forward pass of the model or a copy of it."""
    sizes = []
    model[0].register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    return sizes
