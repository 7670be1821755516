"""The interface of an objective, which transforms each batch and computes its loss."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from uq_bench.data.splits import StoredSplit
from uq_bench.networks.heads.head import log_softmax
from uq_bench.networks.network import Network


@dataclass
class TrainingContext:
    """The training state that an objective or a head may read."""

    network: Network
    train_size: int
    progress: Tensor
    """The fraction of the training steps that are done, as a scalar on the network's device."""
    outliers: StoredSplit | None = None


@dataclass(frozen=True)
class NetworkOutput:
    """The network's float32 output for a batch. A member axis, if present, is axis 1."""

    features: Tensor
    logits: Tensor
    unlabelled_logits: Tensor
    """The logits of the images that `transform_batch` appended without targets."""

    @property
    def log_probs(self) -> Tensor:
        return log_softmax(self.logits)


class Objective:
    """The objective `plain`, and the base class of the others.

    Its methods are part of the training step. They must not read a tensor on the host or keep Python state.
    """

    def setup(self, context: TrainingContext) -> None:
        """Prepare for training on `context.network.device`, or raise `UserError`."""

    def transform_batch(
        self, images: Tensor, targets: Tensor, generator: torch.Generator | None
    ) -> tuple[Tensor, Tensor]:
        """Return the batch to train on. Images past the number of targets are unlabelled.

        Args:
            images: N × channels × height × width, in [0, 1].
            targets: N × K class probabilities.
            generator: The source of random draws, on the images' device, seeded for each epoch.
        """
        return images, targets

    def compute_loss(self, output: NetworkOutput, targets: Tensor, context: TrainingContext) -> Tensor:
        """Return the scalar loss: by default the mean of −Σ_c t_c log p_c.

        `targets` broadcast against `output.log_probs`: N × K, or N × 1 × K with a member axis.
        """
        return compute_cross_entropy(output.log_probs, targets)


class CombinedObjective(Objective):
    """Applies each transform in order, and adds each objective's difference from the cross-entropy."""

    def __init__(self, objectives: Sequence[Objective]) -> None:
        self.objectives = objectives
        self._unlabelled_counts: list[int] = []

    def setup(self, context: TrainingContext) -> None:
        for objective in self.objectives:
            objective.setup(context)

    def transform_batch(
        self, images: Tensor, targets: Tensor, generator: torch.Generator | None
    ) -> tuple[Tensor, Tensor]:
        unlabelled = []
        for objective in self.objectives:
            images, targets = objective.transform_batch(images, targets, generator)
            unlabelled.append(images[len(targets) :])
            images = images[: len(targets)]
        self._unlabelled_counts = [len(part) for part in unlabelled]
        return torch.cat([images, *unlabelled]), targets

    def compute_loss(self, output: NetworkOutput, targets: Tensor, context: TrainingContext) -> Tensor:
        loss = (1 - len(self.objectives)) * super().compute_loss(output, targets, context)
        parts = output.unlabelled_logits.split(self._unlabelled_counts)
        for objective, part in zip(self.objectives, parts, strict=True):
            objective_output = NetworkOutput(output.features, output.logits, part)
            loss = loss + objective.compute_loss(objective_output, targets, context)
        return loss


def compute_cross_entropy(log_probs: Tensor, targets: Tensor) -> Tensor:
    """Return the mean of −Σ_c targets_c · log_probs_c over all axes but the last."""
    return -(targets * log_probs).sum(-1).mean()
