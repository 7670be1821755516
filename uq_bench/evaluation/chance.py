"""Tests whether predicted classes agree with the labels above chance level."""

import math
from dataclasses import dataclass

import numpy as np

CRITICAL_Z = 2.33
"""One-sided, at the 1% level."""
NEGLIGIBLE_KAPPA = 0.05
GOOD_KAPPA = 0.5


@dataclass(frozen=True)
class Agreement:
    accuracy: float
    chance_accuracy: float
    """The accuracy of predictions that have the same class frequencies and are independent of the labels."""
    standard_error: float
    """The standard error of `accuracy` under that independence (Fleiss, Cohen and Everitt, 1969)."""

    @property
    def is_near_chance(self) -> bool:
        """Whether accuracy is insignificantly or negligibly above chance, and `GOOD_KAPPA` is excluded."""
        excess, margin = self.accuracy - self.chance_accuracy, CRITICAL_Z * self.standard_error
        max_excess = 1 - self.chance_accuracy
        is_negligible = excess < min(NEGLIGIBLE_KAPPA * max_excess, self.chance_accuracy)
        return (excess <= margin or is_negligible) and excess + margin < GOOD_KAPPA * max_excess

    @property
    def is_far_above_chance(self) -> bool:
        return self.accuracy - self.chance_accuracy > NEGLIGIBLE_KAPPA + 2 * CRITICAL_Z * self.standard_error


def compute_agreement(predicted: np.ndarray, labels: np.ndarray) -> Agreement:
    """Compare the class indices `predicted` and `labels`, both of shape (images,)."""
    class_count = int(max(predicted.max(), labels.max())) + 1
    p, q = (np.bincount(classes, minlength=class_count) / len(labels) for classes in (predicted, labels))
    chance_accuracy = float(p @ q)
    variance = chance_accuracy + chance_accuracy**2 - float((p * q) @ (p + q))
    accuracy = float((predicted == labels).mean())
    return Agreement(accuracy, chance_accuracy, math.sqrt(max(variance, 0.0) / len(labels)))
