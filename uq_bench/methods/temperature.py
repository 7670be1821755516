"""Temperature scaling (Guo et al., 2017): softmax(logits / T), with the T that minimises validation NLL.

Several members are averaged first, and their mean is scaled.
"""

import math
from collections.abc import Iterable

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor, nn
from torch.nn import functional as F

from uq_bench.methods.batch import Batch, Batches
from uq_bench.methods.ensemble import Ensemble
from uq_bench.methods.prediction import Prediction, from_logits

MIN_TEMPERATURE, MAX_TEMPERATURE = 1e-3, 1e3


class Temperature(Ensemble):
    """p = softmax(log p̄ / T), where p̄ is the mean probability of the members."""

    needs_val = logits_only = True

    def fit(self, train: Batches | None, val: Batches | None) -> None:
        assert val is not None
        pairs = ((Ensemble.predict(self, batch).log_probs, batch.labels) for batch in val)
        self.keep(fit_temperature(*concatenate_pairs(pairs)))

    def predict(self, batch: Batch) -> Prediction:
        pooled = super().predict(batch)
        scores = pooled.scores if len(self.networks) * self.network.member_count > 1 else {}
        return from_logits(pooled.log_probs / self.fitted["temperature"], **scores)

    def notes(self) -> list[str]:
        return [describe_temperature(self.fitted)]


def concatenate_pairs(pairs: Iterable[tuple[Tensor, Tensor | None]]) -> tuple[Tensor, ...]:
    """Concatenate the (outputs, labels) of labelled batches into one such pair."""
    return tuple(map(torch.cat, zip(*pairs, strict=True)))


def fit_temperature(log_probs: Tensor, labels: Tensor) -> dict[str, float]:
    """Return `temperature`, and `flawless`: whether the argmax of N × K `log_probs` equals all `labels`."""
    # Without a misclassified image, NLL decreases as T → 0, where every confidence is 1.
    is_error_free = bool((log_probs.argmax(-1) == labels).all())
    return {
        "temperature": 1.0 if is_error_free else optimize_temperature(log_probs, labels),
        "flawless": is_error_free,
    }


def describe_temperature(fitted: nn.ParameterDict) -> str:
    """Format the values of `fit_temperature` as a note."""
    temperature = float(fitted["temperature"])
    if fitted["flawless"]:
        return "T stays at 1: no validation image is misclassified. A larger dataset.val_size may help."
    at_bound = not 1.01 * MIN_TEMPERATURE < temperature < 0.99 * MAX_TEMPERATURE
    return f"T = {temperature:.3g}" + (", at the edge of its range" if at_bound else "")


def optimize_temperature(logits: Tensor, labels: Tensor) -> float:
    """Return the T that minimises the NLL of `logits` / T. NLL is convex in 1/T, so unimodal in log T."""
    logits = logits.double()

    def compute_nll(log_temperature: float) -> float:
        return F.cross_entropy(logits / math.exp(log_temperature), labels).item()

    bounds = (math.log(MIN_TEMPERATURE), math.log(MAX_TEMPERATURE))
    return math.exp(minimize_scalar(compute_nll, bounds=bounds, method="bounded", options={"xatol": 1e-8}).x)
