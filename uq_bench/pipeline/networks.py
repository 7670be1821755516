"""A run's untrained networks, with the store key and the training job of each."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch.utilities.seed import isolate_rng

from uq_bench.config.components import import_target
from uq_bench.config.schema import Config
from uq_bench.config.validation import Component
from uq_bench.core.counter import PassCounter
from uq_bench.core.digests import compute_digest
from uq_bench.core.errors import UserError
from uq_bench.core.seeds import SeedName, derive_seed
from uq_bench.data.ood import get_task_preprocessor
from uq_bench.networks.backbones.pretrained import PretrainedBackbone, find_pretrained_backbone
from uq_bench.networks.checkpoint_file import Checkpoint, read_checkpoint
from uq_bench.networks.dropout import add_dropout
from uq_bench.networks.members import find_member_backbone
from uq_bench.networks.network import Network
from uq_bench.networks.transforms.frozen import FrozenBackbone
from uq_bench.networks.weights import load_head, load_weights
from uq_bench.pipeline.backbones import BackboneCache
from uq_bench.pipeline.data import RunData
from uq_bench.pipeline.fit import to_arrays
from uq_bench.pipeline.imported import resolve_backbone_options, resolve_head_classes
from uq_bench.serialization.assembly import ComponentFactory, build_network
from uq_bench.serialization.manifest import ComponentSpec, NetworkSpec
from uq_bench.store.store import Store
from uq_bench.training.hardware import Hardware
from uq_bench.training.job import TrainingJob
from uq_bench.training.objectives.objective import CombinedObjective
from uq_bench.training.recipe import Recipe
from uq_bench.training.schemes.scheme import TrainingScheme


def create_network_spec(config: Config, data: RunData) -> NetworkSpec:
    backbone = ComponentSpec.from_config(config.backbone)
    backbone.options |= resolve_backbone_options(config.backbone)
    transforms = [ComponentSpec.from_config(transform) for transform in config.method.transforms]
    if config.backbone.freeze:
        transforms.append(
            ComponentSpec(target=f"{FrozenBackbone.__module__}.{FrozenBackbone.__name__}", options={})
        )
    return NetworkSpec(
        backbone=backbone,
        head=ComponentSpec.from_config(config.method.head),
        members=config.method.members,
        backbone_dropout=config.method.backbone_dropout,
        channel_dropout=config.method.channel_dropout,
        transforms=transforms,
        shape=data.task.shape,
        framing=get_task_preprocessor(data.task),
    )


def create_scheme(config: Config) -> TrainingScheme:
    scheme = config.method.training.create_instance() if config.method.training else TrainingScheme()
    if not isinstance(scheme, TrainingScheme):
        raise UserError(f"method.training must be a TrainingScheme, not a {type(scheme).__name__}.")
    return scheme


def get_parent_config(config: Config) -> Config | None:
    """Return the config of the networks whose training those of `config` continue, if there are any."""
    if not create_scheme(config).continues_training:
        return None
    return config.model_copy(update={"method": config.method.model_copy(update={"training": None})})


def scale_learning_rate(module: torch.nn.Module, factor: float) -> None:
    """Multiply the `lr_factors` of every parameter in `module` by `factor`."""
    for layer in module.modules():
        factors, names = getattr(layer, "lr_factors", {}), dict(layer.named_parameters(recurse=False))
        if names:
            layer.lr_factors = {name: factor * factors.get(name, 1) for name in names}  # type: ignore[assignment]


@dataclass(eq=False)
class Member:
    """The network with this `index` in a run. Methods with equal training settings share its key."""

    config: Config
    data: RunData
    hardware: Hardware
    index: int
    pass_counter: PassCounter
    backbones: BackboneCache

    @property
    def seed(self) -> int:
        return derive_seed(self.config.seed, SeedName.MEMBER, self.index)

    @property
    def title(self) -> str:
        kind = self.config.backbone.target.rpartition(".")[2]
        member = f", member {self.index + 1}" if self.index else ""
        phase = ", continued" if get_parent_config(self.config) else ""
        return f"{kind} on {self.config.dataset.name}, seed {self.config.seed}{member}{phase}"

    @cached_property
    def network(self) -> Network:
        return self.create_network()

    @isolate_rng(include_cuda=False)
    def create_network(self) -> Network:
        """Return the network as it is before any training, with any imported weights."""
        torch.default_generator.manual_seed(self.seed)
        random.seed(self.seed)  # a user's backbone may draw from these too
        np.random.seed(self.seed % 2**32)
        return self._build_network()

    def _build_network(self) -> Network:
        config, backbone = self.config, self.config.backbone
        with self.backbones.download_once(backbone):
            network = build_network(
                create_network_spec(config, self.data),
                len(self.data.task.classes),
                config.method.feature_dropout,
                ComponentFactory(is_trusted=True),
                downloads_weights=not backbone.weights,
            )
        if config.recipe.backbone_lr_factor != 1:
            scale_learning_rate(network.backbone, config.recipe.backbone_lr_factor)
        network.pass_counter, pretrained = self.pass_counter, find_pretrained_backbone(network)
        members = find_member_backbone(network)
        if members and (backbone.weights or (backbone.is_imported and not members.keeps_weights)):
            source = "backbone.weights" if backbone.weights else "backbone.pretrained=true"
            raise members.create_error(f"it changes the parameters, so those of {source} do not match them")
        has_normalization = self._import_weights(network, pretrained)
        if backbone.mean and backbone.std:
            network.set_normalisation(backbone.mean, backbone.std)
        elif not has_normalization:
            if backbone.weights and not pretrained:
                raise UserError(
                    f"{backbone.weights} does not say how its inputs were normalised, and a guess would give "
                    "wrong results. Set backbone.mean and backbone.std (to 0 and 1 if they were not)."
                )
            network.set_normalisation(*(pretrained.normalisation if pretrained else self.data.statistics))
        return network

    @cached_property
    def key(self) -> tuple[object, list[str]]:
        """The settings and the code that its training depends on. A new setting enters only if it is used."""
        return self._compute_key()

    def _compute_key(self) -> tuple[list[object], list[str]]:
        config, method, data, network = self.config, self.config.method, self.data, self.network
        splits = (data.task.train, data.task.val, data.ood.outliers)
        extensions: list[Sequence[Component]] = [
            method.transforms,
            config.callbacks,
            config.objective.additional,
        ]
        is_external = not all(module.startswith("uq_bench.") for module in network.code)
        state = (
            compute_digest(*to_arrays(network.state_dict()).values())
            if is_external or config.backbone.is_imported
            else None
        )
        identity: list[object] = [
            [config.backbone.call_spec, method.head.call_spec, network.mean.tolist(), network.std.tolist()],
            [method.backbone_dropout, method.feature_dropout, config.objective.call_spec],
            [
                config.recipe.model_dump(),
                repr(data.augmentation),
                self.hardware.training_precision,
                self.seed,
            ],
            [
                self.hardware.world_size,
                len(data.task.classes),
                *(split.fingerprint if split else None for split in splits),
            ],
            state if config.backbone.is_imported else None,
            *["channel_dropout"] * method.channel_dropout,
            *(
                [[[component.call_spec for component in group] for group in extensions]]
                if any(extensions)
                else []
            ),
        ]
        identity += resolve_backbone_options(config.backbone).items()
        components = [config.objective, *config.objective.additional, *config.callbacks]
        if config.trainer.key_settings:
            identity.append({"trainer": config.trainer.key_settings})
        if method.training:
            identity.append({"training": method.training.call_spec})
            components.append(method.training)
        components += [component for _, component in config.recipe if isinstance(component, Component)]
        code = [__name__, "uq_bench.training.train", add_dropout.__module__, *network.code]
        return identity, [
            *code,
            *(component.module for component in components),
            *[f"state:{state}"] * is_external,
        ]

    def get_entry_path(self, store: Store) -> Path:
        return store.get_entry_path("network", *self.key)

    def compute_fingerprint(self) -> str:
        """Return a digest of `network`'s architecture and present weights."""
        method, network = self.config.method, self.network
        calls = [component.call_spec for component in (self.config.backbone, method.head, *method.transforms)]
        calls += map(list, resolve_backbone_options(self.config.backbone).items())
        tensors = network.state_dict() | dict(network.training_state)
        return compute_digest(calls, method.backbone_dropout, *to_arrays(tensors).values())

    def create_training_job(self, directory: Path, network: Network) -> TrainingJob:
        config, data = self.config, self.data
        objectives = [
            component.create_instance() for component in (config.objective, *config.objective.additional)
        ]
        recipe: dict[str, Any] = {
            name: partial(import_target(value.target), **value.options)
            if isinstance(value, Component)
            else value
            for name, value in config.recipe
            if name != "backbone_lr_factor"
        }
        scheme = create_scheme(config)
        return TrainingJob(
            title=self.title,
            network=network,
            objective=CombinedObjective(objectives) if config.objective.additional else objectives[0],
            recipe=scheme.adapt_recipe(
                Recipe(**recipe | config.trainer.recipe_overrides), len(data.task.train)
            ),
            task=data.task,
            augmentation=data.augmentation,
            # With the parent's seed, a continued training would repeat the parent's first batches.
            seed=derive_seed(self.seed, SeedName.MEMBER) if scheme.continues_training else self.seed,
            directory=directory,
            outliers=data.ood.outliers,
            callbacks=[callback.create_instance() for callback in config.callbacks],
            compiles=None if config.trainer.compile == "auto" else config.trainer.compile,
            scheme=scheme,
        )

    def load_training_inputs(self, network: Network, store: Store) -> dict[str, Any]:
        """Return the fields of `network`'s training job that come from other store entries."""
        return {}

    def load_trained_weights(self, weights: Mapping[str, torch.Tensor]) -> None:
        self.network.load_state_dict(weights)

    def _import_weights(self, network: Network, pretrained: PretrainedBackbone | None) -> bool:
        """Load any imported weights, and return whether they included the input normalisation."""
        backbone, task, with_head = self.config.backbone, self.data.task, not self.config.requires_training
        checkpoint = (
            read_checkpoint(Path(backbone.weights), backbone.weights_key) if backbone.weights else None
        )
        head_source = checkpoint
        if not checkpoint and pretrained and pretrained.class_names:
            head_source = Checkpoint(Path(backbone.options["name"]), {}, None, [], pretrained.class_names)
        names = resolve_head_classes(self.config, task, head_source) if with_head else None
        labels = [names.index(name) for name in task.classes] if names else task.source_labels
        class_count = len(names or task.source_classes)
        if checkpoint:
            return load_weights(network, checkpoint, labels, class_count, with_head, by_name=bool(names))
        if with_head:
            if not (
                pretrained and pretrained.original_head_state and isinstance(network.head, torch.nn.Linear)
            ):
                raise UserError(
                    "The pretrained model's own head cannot be used here. Set backbone.finetune=true."
                )
            load_head(
                network,
                pretrained.original_head_state,
                "The pretrained model",
                labels,
                class_count,
                bool(names),
            )
        return False
