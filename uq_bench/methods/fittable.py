"""The base class of methods, calibrators, OOD scores and conformal rules."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn


class Fittable(nn.Module):
    """A component whose `fit` passes its state to `keep`, for storage. `fit` never receives a test split."""

    needs_train = False
    needs_val = False
    accepts_val = False
    """Whether `fit` receives the validation split if one exists, and None otherwise."""
    head_only = True
    """Whether it never reads `batch.images`, so that repeated iteration needs only one backbone pass."""
    closed_form = True
    """Whether it draws no samples, so that `torch.export` can trace it."""
    needs_linear_head = False
    """Whether a user's model must end in an `nn.Linear`, whose inputs are then `batch.features`."""

    def __init__(self) -> None:
        super().__init__()
        self.fitted = nn.ParameterDict()

    def uses_val(self, has_val: bool) -> bool:
        """Return whether `fit` receives validation batches, given whether a validation split exists."""
        return self.needs_val or (self.accepts_val and has_val)

    def keep(self, values: Mapping[str, Any]) -> None:
        """Add arrays, tensors or numbers to `fitted`."""
        for name, value in values.items():
            # Contiguous copies: another layout would round differently from the same values read from a file.
            tensor = torch.asarray(value, copy=True, requires_grad=False).contiguous()
            self.fitted[name] = nn.Parameter(tensor, requires_grad=False)

    def notes(self) -> list[str]:
        """Return diagnostic messages about the fit."""
        return []
