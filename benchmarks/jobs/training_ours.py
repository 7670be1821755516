"""One epoch of ResNet-20 with crops and flips, as a run trains it, with its trainer and checkpoint."""

from dataclasses import replace

import torch
from torch import nn

from benchmarks.inputs import (
    BACKBONES,
    CLASS_COUNT,
    MEAN,
    SHAPE,
    STD,
    count_convolution_weights,
    create_resnet,
    load_pixels,
)
from benchmarks.trial import Answer, Trial
from uq_bench.config.schema import Method, Objective
from uq_bench.core.groups import list_group_options, read_config_file
from uq_bench.data.augment import Augmentation
from uq_bench.data.module import ImageDataModule
from uq_bench.data.sources.source import LabelledImages, Part, Source, Storage
from uq_bench.data.splits import StoredSplit
from uq_bench.methods.batch import Batches
from uq_bench.networks.backbones.resnet import ResNet
from uq_bench.networks.dropout import add_dropout
from uq_bench.networks.inference import use_evaluation_mode
from uq_bench.networks.network import Network
from uq_bench.training.hardware import Hardware
from uq_bench.training.job import TrainingJob
from uq_bench.training.recipe import Recipe
from uq_bench.training.schemes.cyclical import CyclicalTraining
from uq_bench.training.schemes.scheme import TrainingScheme
from uq_bench.training.train import train_networks


class InMemorySource(Source):
    def __init__(self, trial: Trial, count: int) -> None:
        super().__init__("cifar10", Storage(trial.inputs))
        self.images = LabelledImages(
            *load_pixels(trial, "cifar10-train", count), [*map(str, range(CLASS_COUNT))]
        )
        self.test_images = LabelledImages(
            *load_pixels(trial, "cifar10-test", CLASS_COUNT), self.images.classes
        )

    def read(self, part: Part) -> LabelledImages:
        return self.images if part == "train" else self.test_images


def create_network(method: Method) -> Network:
    """Build the ResNet-20 of `create_resnet`, with the channel dropout, transforms and head of `method`."""
    torch.manual_seed(0)
    backbone: nn.Module = ResNet(SHAPE, **BACKBONES["resnet20"])
    if method.backbone_dropout:
        add_dropout(backbone, method.backbone_dropout, by_channel=True)
    for transform in method.transforms:
        backbone = transform.create_instance(backbone)
    network = Network(SHAPE, backbone, lambda count: method.head.create_instance(count, CLASS_COUNT))
    network.set_normalisation(MEAN, STD)
    return network


def time_training(
    trial: Trial, steps: int, batch: int = 128, variant: str = "vanilla", lr: float = 0.1
) -> Answer:
    """Time one epoch of `variant`, a method or an objective."""
    is_method = variant in list_group_options("method")
    method_name, objective_name = (variant, "plain") if is_method else ("vanilla", variant)
    method = Method.parse_values(
        read_config_file("config")["method"] | read_config_file(f"method/{method_name}")
    )
    objective = Objective.parse_values(read_config_file(f"objective/{objective_name}")).create_instance()
    scheme = method.training.create_instance() if method.training else TrainingScheme()
    if isinstance(scheme, CyclicalTraining):
        scheme.cycles = 1
    recipe = Recipe("sgd", lr, 0.9, 1e-4, batch, 1, "steps", [], 0.0, None)
    recipe = replace(scheme.adapt_recipe(recipe, steps * batch), epochs=1)
    for name, count in {"warm-up": batch, "timed": steps * batch}.items():
        task, directory = ImageDataModule(InMemorySource(trial, count), val_size=0), trial.directory / name
        network, augmentation = create_network(method), Augmentation(4, flip=True)
        job = TrainingJob(name, network, objective, recipe, task, augmentation, 0, directory, scheme=scheme)
        directory.mkdir()
        with trial.measure_time(weight=name == "timed"):
            train_networks([job], Hardware(trial.device))
    return {"loss": job.history["loss"][0], "convolution weights": count_convolution_weights(network)}


@use_evaluation_mode()
def time_features(trial: Trial, images: int) -> None:
    """Time a sweep's feature extraction from stored uint8 pixels."""
    network = create_resnet().eval().to(trial.device)
    for name, count in {"warm-up": min(images, 1024), "timed": images}.items():
        batches = Batches(StoredSplit.from_images(name, InMemorySource(trial, count).images), [network])
        with trial.measure_time(weight=name == "timed"):
            for batch in batches:
                network.head(batch.features)
