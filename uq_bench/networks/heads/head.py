"""The interface of a head: logits, a regulariser and an output layer."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class LossContext(Protocol):
    """The training state that a regulariser may read."""

    train_size: int
    progress: Tensor


class Head(nn.Module, ABC):
    """Maps features to logits. It is built as `Head(feature_count, class_count, **options)`.

    `forward` maps features (N × d) to the logits of the point estimate (N × K, or N × 1 for two classes).
    With a member axis, the logits are N × M × K, from features that are N × d or N × M × d.
    """

    @property
    def output_layer(self) -> nn.Linear | None:
        """The linear layer with `forward(φ) = output_layer(compute_output_inputs(φ))`, if there is one."""
        return self if isinstance(self, nn.Linear) else None

    def compute_output_inputs(self, features: Tensor) -> Tensor:
        """Return the inputs of `output_layer`."""
        return features

    def compute_training_logits(self, features: Tensor) -> Tensor:
        """Return the logits for the objective. A stochastic head samples here."""
        return self(features)

    def compute_regularizer(self, features: Tensor, targets: Tensor, context: LossContext) -> Tensor | None:
        """Return a scalar to add to the loss, given the class probabilities `targets` (N × K)."""
        return None

    def get_class_embeddings(self) -> Tensor | None:
        """Return one vector for each class, between which the report measures angles."""
        layer = self.output_layer
        return layer.weight if layer is not None and layer.out_features > 1 else None

    def diagnose_collapse(self) -> str | None:
        """Return the cause and its fix, if the head's weights show that training has collapsed."""
        return None


class StochasticHead(Head):
    """A head whose logits are a function of the features and of standard normal noise."""

    noise_size: int

    @abstractmethod
    def sample_logits(self, features: Tensor, noise: Tensor) -> Iterator[Tensor]:
        """Yield logits (N × K) for each row of `noise` (samples × `noise_size`), which all images share."""


def log_softmax(logits: Tensor) -> Tensor:
    """Normalise the last axis. A single logit is that of the second of two classes."""
    if logits.shape[-1] == 1:
        return F.logsigmoid(torch.cat([-logits, logits], dim=-1))
    return logits.log_softmax(-1)


def compute_log_mean(log_probs: Tensor, dim: int = 0) -> Tensor:
    """Return the log of the mean probability over the axis `dim`."""
    return log_probs.logsumexp(dim) - math.log(log_probs.shape[dim])
