from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hydra.utils import instantiate
from omegaconf import OmegaConf
from torch import nn

from tests.networks.heads.losses import compute_head_loss
from uq_bench.core.cache import compute_uncached
from uq_bench.core.digests import compute_digest
from uq_bench.data.sources.source import LabelledImages
from uq_bench.data.splits import Split, StoredSplit
from uq_bench.methods.batch import Batches
from uq_bench.networks.dropout import add_dropout
from uq_bench.networks.heads.head import Head
from uq_bench.networks.heads.linear import LinearHead
from uq_bench.networks.inference import use_evaluation_mode
from uq_bench.networks.network import Network

METHOD_DIRECTORY = Path(__file__).parents[2] / "conf" / "method"
NON_PREDICTOR_KEYS = ("head", "members", "backbone_dropout", "feature_dropout", "plot")
NON_PREDICTOR_KEYS += ("transforms", "training", "channel_dropout")


class TensorSplit(Split):
    """A split that preserves the dtype of `images`, and whose last batch may be smaller."""

    def __init__(self, images, labels=None, name="split", batch_size=16):
        self.images, self.name, self.batch_size = images, name, batch_size
        self.shape = tuple(images.shape[1:])
        self.labels = None if labels is None else np.asarray(labels)

    def __len__(self):
        return len(self.images)

    @property
    def fingerprint(self):
        return compute_digest(self.images.numpy(), self.labels)

    @property
    def slices(self):
        return [slice(start, start + self.batch_size) for start in range(0, len(self), self.batch_size)]

    def iterate_batches(self, device):
        return (self.images[rows].to(device) for rows in self.slices)


class SquareHead(Head, nn.Linear):
    """Unlike `LinearHead`, it has two logits for two classes."""


class CountingCache:
    """Counts the computations of each stage. Its arrays are read-only, like the store's."""

    def __init__(self):
        self.entries, self.compute_counts = {}, Counter()

    def __call__(self, stage, name, identity, code, compute):
        key = compute_digest(stage, identity, sorted(code))
        if key not in self.entries:
            self.compute_counts[stage] += 1
            self.entries[key] = compute_uncached(stage, name, identity, code, compute)
            for array in self.entries[key].values():
                array.flags.writeable = False
        return self.entries[key]


class PredictorFactory:
    """Creates small networks and splits, and predictors from the files in conf/method."""

    create_split = TensorSplit

    def load_config(self, method):
        return OmegaConf.load(METHOD_DIRECTORY / f"{method}.yaml")

    def create_network(self, backbone, shape, class_count, head=LinearHead, dropout=0.0):
        network = Network(
            shape, backbone, lambda feature_count: head(feature_count, class_count), dropout
        ).eval()
        network.fingerprint = compute_digest(*(tensor.numpy() for tensor in network.state_dict().values()))
        return network

    def create_identity_network(self, class_count):
        """Return a network whose logits equal its input, of shape `class_count` × 1 × 1."""
        network = self.create_network(nn.Flatten(), (class_count, 1, 1), class_count=3)
        network.head = SquareHead(class_count, class_count)
        network.head.load_state_dict({"weight": torch.eye(class_count), "bias": torch.zeros(class_count)})
        return network

    def build_predictor(self, method, networks, seed=0, **options):
        config = {
            key: value for key, value in self.load_config(method).items() if key not in NON_PREDICTOR_KEYS
        }
        return instantiate(config | options, _partial_=True)(networks, seed)

    def fit_predictor(self, method, networks, train=None, val=None, cache=compute_uncached, **options):
        predictor = self.build_predictor(method, networks, **options)
        splits = (
            train if predictor.needs_train else None,
            val if predictor.uses_val(val is not None) else None,
        )
        with use_evaluation_mode():
            predictor.fit(*(split and Batches(split, networks, cache) for split in splits))
        return predictor

    def create_pattern_split(self, name, count, class_count, mislabelled=False):
        """Return noisy 6 × 6 class patterns. `mislabelled` corrupts every 11th label, to add uncertainty."""
        patterns = np.random.default_rng(0).random((class_count, 6, 6, 2))
        rng = np.random.default_rng(list(name.encode()))
        true_labels = np.arange(count) % class_count
        pixels = (0.6 * patterns[true_labels] + 0.4 * rng.random((count, 6, 6, 2))).astype(np.float32)
        labels = np.where(
            mislabelled & (np.arange(count) % 11 == 10), (true_labels + 1) % class_count, true_labels
        )
        return StoredSplit.from_images(name, LabelledImages(pixels, labels, list("abcdef"[:class_count])))

    def train_networks(self, method, train):
        """Train the convolutional BatchNorm networks that the YAML of `method` specifies."""
        config, networks = self.load_config(method), []
        head = instantiate(config.head, _partial_=True) if "head" in config else LinearHead
        images, labels = torch.cat(list(train.iterate_batches("cpu"))), torch.tensor(train.labels)
        for member in range(config.get("members", 1)):
            torch.manual_seed(member)
            backbone = nn.Sequential(
                *(nn.Conv2d(2, 3, 3, 2, padding=1), nn.BatchNorm2d(3), nn.ReLU(inplace=True)),
                *(nn.Flatten(), nn.Linear(27, 12), nn.ReLU()),
            )
            if config.get("backbone_dropout"):
                add_dropout(backbone, config.backbone_dropout)
            for transform in config.get("transforms", ()):
                backbone = instantiate(transform, _partial_=True)(backbone)
            class_count, dropout = len(train.images.classes), config.get("feature_dropout", 0.0)
            network = self.create_network(backbone, train.shape, class_count, head, dropout).train()
            optimizer = torch.optim.Adam(network.parameters(), 0.02)
            scheme, network.training_state = instantiate(config.get("training")), {}
            for step in range(50):
                optimizer.zero_grad()
                compute_head_loss(network.head, network.dropout(network.extract_features(images)), labels)[
                    0
                ].backward()
                optimizer.step()
                if scheme and step >= 30:  # the last 20 steps stand for epochs
                    scheme.collect_state(
                        network, network.training_state, step - 29, SimpleNamespace(epochs=20)
                    )
            networks.append(network.eval())
        return networks


@pytest.fixture(scope="session")
def factory():
    return PredictorFactory()


@pytest.fixture
def cache():
    return CountingCache()


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)
