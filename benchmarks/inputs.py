"""The images and models shared by all sides. Images are decoded once, outside the timed sections."""

import shutil
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.trial import Trial
from uq_bench.core.errors import UserError
from uq_bench.data.sources.cifar import Cifar10, Cifar100
from uq_bench.data.sources.mnist import FashionMnist, Mnist
from uq_bench.data.sources.preprocessing import ImagePreprocessor
from uq_bench.data.sources.source import Source, Storage
from uq_bench.networks.backbones.resnet import ResNet
from uq_bench.networks.heads.linear import LinearHead
from uq_bench.networks.network import Network
from uq_bench.networks.weights import load_weights

SHAPE, CLASS_COUNT = (3, 32, 32), 10
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
WEIGHTS_FILE = "cifar10-resnet20.safetensors"
DINOV2 = "facebook/dinov2-small"
MAX_IMAGES, PHOTO_COUNT = 10_000, 32
DROPOUT, DROPOUT_SAMPLES = 0.2, 10
CHECK_SIZE = 8
"""The image count of the untimed warm-up fits, whose outputs depend on no sampled labels."""
BACKBONES: dict[str, dict[str, Any]] = {
    "resnet20": {"blocks": [3, 3, 3], "width": 16, "shortcut": "pad"},
    "resnet18": {"blocks": [2, 2, 2, 2], "width": 64, "shortcut": "conv"},
}
SOURCES: dict[str, type[Source]] = {
    "cifar10": Cifar10,
    "cifar100": Cifar100,
    "fashion_mnist": FashionMnist,
    "mnist": Mnist,
}


def prepare_input(name: str, data: Path, inputs: Path) -> None:
    """Write input `name` to `inputs`: `weights`, `photos`, or a dataset part such as `cifar10-test`."""
    if name == "weights":
        if not (data / WEIGHTS_FILE).exists():
            raise UserError(f"There is no {data / WEIGHTS_FILE}. docs/performance.md lists the files needed.")
        shutil.copy(data / WEIGHTS_FILE, inputs)
    elif name == "dinov2":  # into the Hub's cache, as the jobs run offline
        try:
            for file_name in ("config.json", "preprocessor_config.json", "model.safetensors"):
                hf_hub_download(DINOV2, file_name)
        except OSError as error:
            raise UserError(f"Cannot download {DINOV2}: {error}") from None
    elif name == "photos":
        files = sorted((data / "imagenet" / "val").glob("*/*"))[:PHOTO_COUNT]
        if not files:
            raise UserError(f"There are no photographs in {data / 'imagenet' / 'val'}/<class>/.")
        photos = np.stack([ImagePreprocessor((3, 224, 224), crop=0.875)(Image.open(file)) for file in files])
        np.savez(inputs / name, pixels=photos, labels=np.zeros(len(photos), np.int64))
    else:
        dataset, part = name.split("-")
        images = SOURCES[dataset](dataset, Storage(data)).read("train" if part == "train" else "test")
        rows = np.random.default_rng(0).permutation(len(images.labels))[:MAX_IMAGES]
        np.savez(inputs / name, pixels=np.asarray(images.pixels)[rows], labels=images.labels[rows])


def load_pixels(trial: Trial, name: str, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return uint8 pixels and labels of the first `count` images (the last if negative), cyclically."""
    with np.load(trial.inputs / f"{name}.npz") as arrays:
        rows = np.arange(min(count, 0), max(count, 0)) % len(arrays["labels"])
        return arrays["pixels"][rows], arrays["labels"][rows]


def load_images(trial: Trial, name: str, count: int) -> tuple[Tensor, Tensor]:
    """Return channels-last images in [0, 1], and their labels."""
    values, labels = map(torch.from_numpy, load_pixels(trial, name, count))
    return values.permute(0, 3, 1, 2) / 255, labels


def load_normalized(trial: Trial, name: str, count: int) -> tuple[Tensor, Tensor]:
    """Return images normalized for `load_trained_model`, and their labels."""
    images, labels = load_images(trial, name, count)
    mean, std = torch.tensor([MEAN, STD])[:, :, None, None]
    return images.sub_(mean).div_(std), labels


def create_loader(images: Tensor, labels: Tensor, batch_size: int) -> DataLoader:
    """Create a loader that slices entire batches, so that no side's time includes collation."""
    slices = [slice(start, start + batch_size) for start in range(0, len(images), batch_size)]
    return DataLoader(TensorDataset(images, labels), batch_size=None, sampler=slices)


def create_resnet(name: str = "resnet20") -> Network:
    torch.manual_seed(0)
    backbone = ResNet(SHAPE, **BACKBONES[name])
    network = Network(SHAPE, backbone, lambda features: LinearHead(features, CLASS_COUNT))
    network.set_normalisation(MEAN, STD)
    return network


def count_convolution_weights(model: nn.Module) -> int:
    return sum(module.weight.numel() for module in model.modules() if isinstance(module, nn.Conv2d))


def to_sequential(network: Network, dropout: float = 0.0) -> nn.Sequential:
    """Convert `network` to a typical user model: standard torch layers that expect normalized images."""
    state = network.head.state_dict()
    head = nn.Linear(state["weight"].shape[1], CLASS_COUNT)
    head.load_state_dict(state)
    return nn.Sequential(OrderedDict(backbone=network.backbone, dropout=nn.Dropout(dropout), head=head))


def load_trained_model(trial: Trial, dropout: float = 0.0) -> nn.Sequential:
    network = create_resnet()
    load_weights(network, trial.inputs / WEIGHTS_FILE)
    return to_sequential(network, dropout).eval().to(trial.device)


def create_wide_head(trial: Trial, count: int) -> tuple[nn.Sequential, Tensor, Tensor]:
    """Return a random 512 × 1000 head, random ReLU features of `count` real images, and labels.

    It has no bias, which laplace-torch puts in a separate block, so both sides have the same posterior.
    """
    torch.manual_seed(0)
    head, projection = nn.Linear(512, 1000, bias=False), nn.Linear(3 * 32 * 32, 512)
    nn.init.normal_(head.weight, std=0.3)
    images, _ = load_normalized(trial, "cifar10-test", min(count, 1000))
    features = projection(images.flatten(1)).relu().detach()[torch.arange(count) % len(images)]
    return nn.Sequential(nn.Identity(), head).eval(), features, torch.zeros(count, dtype=torch.int64)


def load_evaluation_splits(
    trial: Trial, train: int, val: int, test: int, ood: int, shifted: int
) -> list[tuple[Tensor, Tensor]]:
    """Return the train, val, test, OOD and shifted splits. The shift is Gaussian noise."""
    clean, labels = load_normalized(trial, "cifar10-test", shifted)
    torch.manual_seed(0)
    parts = [("cifar10-train", train), ("cifar10-test", -val), ("cifar10-test", test), ("cifar100-test", ood)]
    return [
        *(load_normalized(trial, *part) for part in parts),
        (clean.add_(torch.randn_like(clean), alpha=0.2), labels),
    ]
