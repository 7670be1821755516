"""`backbone.freeze`: a head trains as a separate network, whose inputs are the backbone's stored features."""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor, nn

from uq_bench.config.schema import Config, Head, Method
from uq_bench.core.digests import compute_digest
from uq_bench.core.errors import UserError
from uq_bench.data.augment import Augmentation
from uq_bench.data.sources.source import LabelledImages
from uq_bench.data.splits import StoredSplit
from uq_bench.methods.batch import Batches
from uq_bench.networks.heads.linear import LinearHead
from uq_bench.networks.network import FeatureSource, Network
from uq_bench.networks.transforms.frozen import FrozenBackbone
from uq_bench.pipeline.data import get_data_settings
from uq_bench.pipeline.fit import to_arrays
from uq_bench.pipeline.imported import resolve_backbone_options
from uq_bench.pipeline.networks import Member, create_network_spec
from uq_bench.serialization.assembly import ComponentFactory, build_network
from uq_bench.store.store import Store
from uq_bench.training.objectives.objective import Objective
from uq_bench.training.objectives.outlier_exposure import OutlierExposure

FEATURE_BATCH_TRANSFORMS = (Objective.transform_batch, OutlierExposure.transform_batch)
"""The implementations of `transform_batch` that are the same on features as on images."""
SCALE_CHUNK_SIZE = 4096


@dataclass(eq=False)
class HeadMember(Member):
    """A member whose backbone is frozen. Its store entry holds only the head and the features' scale."""

    def __post_init__(self) -> None:
        """Select one device: a step of a head takes less time than exchanging its gradients."""
        if self.hardware.world_size > 1:
            devices = self.hardware.devices[:1] if isinstance(self.hardware.devices, list) else 1
            self.hardware = replace(self.hardware, devices=devices, num_nodes=1)

    @cached_property
    def source_network(self) -> Network:
        """The imported network. All members share its backbone, and its fingerprint keys the features."""
        identity = [get_data_settings(self.config), self.config.backbone.model_dump()]
        return self.backbones.get_frozen_network(identity, self._create_source_network)

    @cached_property
    def key(self) -> tuple[object, list[str]]:
        identity, code = self._compute_key()
        return [*identity, "freeze"], [*code, __name__, Batches.__module__]

    def load_training_inputs(self, network: Network, store: Store) -> dict[str, Any]:
        """Return a network of `network`'s head alone, and splits that have features in place of pixels."""
        task, outliers = copy.copy(self.data.task), self.data.ood.outliers
        source = self.source_network.to(self.hardware.evaluation_device)
        features = Batches(task.train, [source], store).load_features(0)

        def to_feature_split(split: StoredSplit) -> StoredSplit:
            if not len(split):
                return split
            pixels = Batches(split, [source], store).load_features(0).reshape(len(split), 1, 1, -1)
            return StoredSplit.from_images(split.name, LabelledImages(pixels, split.labels, task.classes))

        def split_validation() -> list[StoredSplit]:
            """Divide the features as the images are divided, by their groups and identical pixels."""
            rows, halves = self.data.task.val.rows, self.data.task.split_validation()
            return [task.val.select_subset(np.flatnonzero(np.isin(rows, half.rows))) for half in halves]

        task.train, task.val = to_feature_split(task.train), to_feature_split(task.val)
        task.shape, task.split_validation = task.train.shape, split_validation  # type: ignore[method-assign, assignment]
        reshape = nn.Sequential(nn.Flatten(), nn.Unflatten(1, features.shape[1:]))
        head_network = Network(
            task.shape, reshape, lambda _: copy.deepcopy(network.head).cpu(), network.dropout.p
        )
        head_network.set_normalisation([0.0], [compute_feature_scale(features)])
        head_network.passes_per_image = 0
        return {
            "network": head_network,
            "task": task,
            "augmentation": Augmentation(),
            "outliers": to_feature_split(outliers) if outliers else None,
        }

    def load_trained_weights(self, weights: Mapping[str, Tensor]) -> None:
        """Load the state of the network that `load_training_inputs` returned."""
        prefix = "head."
        self.network.head.load_state_dict(
            {name.removeprefix(prefix): value for name, value in weights.items() if name.startswith(prefix)}
        )
        self.network.backbone.get_buffer("scale").fill_(weights["std"].flatten()[0].item())

    def _build_network(self) -> Network:
        check_frozen_settings(self.config)
        source = self.source_network
        network = build_network(
            create_network_spec(self.config, self.data),
            len(self.data.task.classes),
            self.config.method.feature_dropout,
            ComponentFactory(is_trusted=True),
            backbone=source.backbone,
        )
        assert isinstance(network.backbone, FrozenBackbone)
        network.feature_source = FeatureSource(source, network.backbone.scale_features)
        network.pass_counter = self.pass_counter
        network.set_normalisation(source.mean.flatten().tolist(), source.std.flatten().tolist())
        return network.to(source.device)

    def _create_source_network(self) -> Network:
        """Build the backbone with a fixed seed and head, so that it depends only on `backbone.*`."""
        backbone = self.config.backbone.model_copy(update={"freeze": None, "finetune": True})
        head = Head.parse_values({"_target_": f"{LinearHead.__module__}.{LinearHead.__name__}"})
        method = Method.model_construct(head=head)
        config = self.config.model_copy(update={"backbone": backbone, "method": method, "seed": 0})
        member = Member(config, self.data, self.hardware, 0, self.pass_counter, self.backbones)
        network = member.network.eval()
        state = {name: value for name, value in network.state_dict().items() if not name.startswith("head.")}
        options = resolve_backbone_options(backbone)
        network.fingerprint = compute_digest(backbone.call_spec, options, *to_arrays(state).values())
        return network


def check_frozen_settings(config: Config) -> None:
    """Raise `UserError` if the method or the objective needs images or the backbone's weights in training."""
    method, causes = config.method, []
    if method.backbone_dropout:
        causes.append(
            f"method.backbone_dropout={method.backbone_dropout} changes the features in each training step. "
            "Use method=ll_dropout"
        )
    if method.training:
        causes.append(
            f"method.training ({_get_class_name(method.training.target)}) collects the weights of a whole "
            "trained network. Use method=ensemble or method=llla"
        )
    for transform in method.transforms:
        causes.append(
            f"method.transforms ({_get_class_name(transform.target)}) changes or constrains the backbone's "
            "weights. Set method.transforms=[] to run the method without it"
        )
    for objective in (config.objective, *config.objective.additional):
        if type(objective.create_instance()).transform_batch not in FEATURE_BATCH_TRANSFORMS:
            causes.append(
                f"the objective {_get_class_name(objective.target)} transforms the images of each training "
                "batch. Use an objective that changes only the loss"
            )
    if causes:
        raise UserError(
            f"backbone.freeze=true trains the head on stored features, but {causes[0]}, or fine-tune with "
            "backbone.freeze=false."
        )


def compute_feature_scale(features: np.ndarray) -> float:
    """Return the root mean square of `features`, which may be memory-mapped."""
    chunks = np.array_split(features, math.ceil(len(features) / SCALE_CHUNK_SIZE))
    scale = math.sqrt(sum(np.square(chunk, dtype=np.float64).sum() for chunk in chunks) / features.size)
    if not 0 < scale < math.inf:
        raise UserError(
            f"The frozen backbone's features of the training images have the root mean square {scale}. "
            "Check backbone.weights, backbone.mean and backbone.std."
        )
    return scale


def _get_class_name(target: str) -> str:
    return target.rpartition(".")[2]
