"""The output of a predictor, and its constructors."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from uq_bench.networks.heads.head import log_softmax


@dataclass  # not frozen, as Lightning sets the fields when it moves predictions
class Prediction:
    log_probs: Tensor
    """Images × classes."""
    scores: dict[str, Tensor] = field(default_factory=dict)
    """One value per image for each score. Higher values mean more uncertainty."""
    sets: dict[str, Tensor] = field(default_factory=dict)
    """For each conformal rule, images × classes: whether the class is in the image's set."""
    abstain: Tensor | None = None
    """For each image, whether its confidence is too low for `abstain.max_risk`. None without that setting."""
    is_ood: Tensor | None = None
    """For each image, whether its OOD score exceeds the threshold. None if no threshold was fitted."""

    @property
    def probs(self) -> Tensor:
        return self.log_probs.exp()

    @property
    def decisions(self) -> dict[str, Tensor]:
        """Those of `abstain` and `is_ood` that are not None, by name."""
        masks = {"abstain": self.abstain, "is_ood": self.is_ood}
        return {name: mask for name, mask in masks.items() if mask is not None}


def from_logits(logits: Tensor, **scores: Tensor) -> Prediction:
    """Return the softmax of N × K `logits`, with `scores` and its entropy. One logit means two classes."""
    log_probs = log_softmax(logits.double())
    return Prediction(log_probs.to(logits.dtype), scores | {"entropy": _compute_entropy(log_probs)})


def from_samples(samples: Iterable[Tensor]) -> Prediction:
    """Average the probabilities of `samples`, each N × K logits, with one sample in memory at a time.

    The scores are the entropy H(mean p) and the mutual information H(mean p) − mean H(p).
    """
    log_sum, entropy_sum, count = torch.tensor(-math.inf), torch.tensor(0.0), 0
    for logits in samples:
        log_probs = log_softmax(logits.double())
        log_sum = torch.logaddexp(log_probs, log_sum.to(log_probs))
        entropy_sum = entropy_sum + _compute_entropy(log_probs)
        count += 1
    log_mean = log_sum.log_softmax(-1)
    entropy = _compute_entropy(log_mean)
    scores = {"entropy": entropy, "mutual_information": (entropy - entropy_sum / count).clamp(min=0)}
    return Prediction(log_mean.to(logits.dtype), scores)


def concatenate_predictions(parts: Iterable[Prediction], count: int) -> Prediction:
    """Concatenate `parts`, of `count` images in total, into preallocated tensors to limit peak memory."""
    buffers: dict[tuple[str, str], Tensor] = {}
    start = 0
    for part in parts:
        groups = {
            "log_probs": {"": part.log_probs},
            "scores": part.scores,
            "sets": part.sets,
            "decisions": part.decisions,
        }
        for group, tensors in groups.items():
            for name, tensor in tensors.items():
                if not start:
                    buffers[group, name] = tensor.new_empty(count, *tensor.shape[1:])
                buffers[group, name][start : start + len(tensor)] = tensor
        start += len(part.log_probs)
    log_probs, scores, sets, decisions = (
        {name: buffers[group, name] for name in tensors} for group, tensors in groups.items()
    )
    return Prediction(log_probs[""], scores, sets, **decisions)


def _compute_entropy(log_probs: Tensor) -> Tensor:
    return torch.special.entr(log_probs.exp()).sum(-1)
