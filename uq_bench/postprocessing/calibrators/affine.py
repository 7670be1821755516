"""Calibrators of the form softmax(W z + c), for K classes and n validation images.

They differ in the inputs z, the structure of W and the penalty. T is that of temperature scaling.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from uq_bench.core.options import NonNegativeFloat, PositiveFloat
from uq_bench.methods.temperature import fit_temperature
from uq_bench.postprocessing.calibrators.classwise import ClasswiseCalibrator
from uq_bench.postprocessing.calibrators.solver import AffineMap, Penalties, fit_affine_map

FOLD_COUNT = 3
FOLD_TOLERANCE = 1e-6
MIN_PENALTY_EXPONENT = -3
MAX_NLL_RATIO = 1.01
"""Cross-validation stops at the first penalty whose NLL exceeds the best by this factor."""


class AffineCalibrator(ClasswiseCalibrator):
    def compute_logits(self, log_probs: Tensor) -> Tensor:
        return AffineMap(self.fitted["weight"], self.fitted["bias"]).compute_logits(log_probs)


class VectorScaling(AffineCalibrator):
    """softmax(v ⊙ log p + c), minimising the mean NLL + (`penalty` / n) (‖v − 1 / T‖² + ‖c‖²).

    A `penalty` of 0 is the loss of Guo et al. (2017), which has no minimum if a class is separable or absent.
    """

    def __init__(self, *, penalty: NonNegativeFloat) -> None:
        super().__init__()
        self.penalty = penalty

    def fit_log_probs(self, log_probs: Tensor, labels: Tensor) -> None:
        scale, coefficient = 1 / fit_temperature(log_probs, labels)["temperature"], self.penalty / len(labels)
        self.keep(fit_affine_map(log_probs, labels, scale, Penalties(coefficient, coefficient))._asdict())


class StructuredScaling(AffineCalibrator):
    """softmax(z + Δ z + c), with z = log((n softmax(log p / T) + 1 / K) / (n + 1)) (Berta et al., 2026).

    It minimises the mean NLL + (K / n) (‖c‖² + ‖diag Δ‖²) + (K (K − 1) / n) ‖offdiag Δ‖².
    """

    is_diagonal: bool

    def fit_log_probs(self, log_probs: Tensor, labels: Tensor) -> None:
        self.keep({"temperature": fit_temperature(log_probs, labels)["temperature"]})
        class_count = log_probs.shape[1]
        coefficient = class_count / len(labels)
        off_diagonal = None if self.is_diagonal else coefficient * (class_count - 1)
        penalties = Penalties(coefficient, coefficient, off_diagonal)
        self.keep(fit_affine_map(self._compute_inputs(log_probs), labels, 1.0, penalties)._asdict())

    def compute_logits(self, log_probs: Tensor) -> Tensor:
        return super().compute_logits(self._compute_inputs(log_probs))

    def _compute_inputs(self, log_probs: Tensor) -> Tensor:
        return self.mix_uniform((log_probs / self.fitted["temperature"]).softmax(1)).log()


class StructuredVectorScaling(StructuredScaling):
    """`StructuredScaling` with a diagonal Δ."""

    is_diagonal = True


class StructuredMatrixScaling(StructuredScaling):
    """`StructuredScaling` with a K × K matrix Δ."""

    is_diagonal = False


class DirichletCalibration(AffineCalibrator):
    """softmax(W log p + c), minimising the mean NLL + λ (mean(offdiag W²) + mean(c²)) (Kull et al., 2019).

    Args:
        penalty: λ. None selects a power of 10 by cross-validation on the validation images.
        diagonal_penalty: Adds (`diagonal_penalty` / n) ‖diag W − 1 / T‖², so that a minimum exists.
    """

    def __init__(self, *, penalty: PositiveFloat | None, diagonal_penalty: NonNegativeFloat) -> None:
        super().__init__()
        self.penalty, self.diagonal_penalty = penalty, diagonal_penalty

    def fit_log_probs(self, log_probs: Tensor, labels: Tensor) -> None:
        scale = 1 / fit_temperature(log_probs, labels)["temperature"]
        penalty = self.penalty or self._select_penalty(log_probs, labels, scale)
        affine_map = fit_affine_map(
            log_probs, labels, scale, self._create_penalties(penalty, *log_probs.shape)
        )
        self.keep(affine_map._asdict() | {"penalty": penalty})

    def notes(self) -> list[str]:
        return [f"Calibrator: penalty = {float(self.fitted['penalty']):.3g}", *super().notes()]

    def _create_penalties(self, penalty: float, row_count: int, class_count: int) -> Penalties:
        off_diagonal = penalty / (class_count * (class_count - 1))
        return Penalties(self.diagonal_penalty / row_count, penalty / class_count, off_diagonal)

    def _select_penalty(self, log_probs: Tensor, labels: Tensor, scale: float) -> float:
        """Decrease λ from about 10 K², and start each fold's fit from its solution for the previous λ."""
        max_exponent = math.ceil(2 * math.log10(log_probs.shape[1])) + 1
        if len(labels) < FOLD_COUNT:
            return 10.0**max_exponent
        folds = labels.argsort(stable=True).argsort() % FOLD_COUNT  # stratified by label
        maps: dict[int, AffineMap] = {}
        losses: dict[float, float] = {}
        for exponent in range(max_exponent, MIN_PENALTY_EXPONENT - 1, -1):
            penalty, logits = 10.0**exponent, torch.empty_like(log_probs)
            for fold in range(FOLD_COUNT):
                is_train = folds != fold
                inputs, targets = log_probs[is_train], labels[is_train]
                penalties = self._create_penalties(penalty, *inputs.shape)
                maps[fold] = fit_affine_map(inputs, targets, scale, penalties, maps.get(fold), FOLD_TOLERANCE)
                logits[~is_train] = maps[fold].compute_logits(log_probs[~is_train])
            losses[penalty] = F.cross_entropy(logits, labels).item()
            if losses[penalty] > MAX_NLL_RATIO * min(losses.values()):
                break
        return min(losses, key=losses.__getitem__)
