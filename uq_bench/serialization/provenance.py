"""The record of a predictor's fitting data, against which `evaluate` checks its loaders."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor


@dataclass
class Provenance:
    """Implements `fitted` and `keep`, so it is saved and restored with the predictor's other components."""

    label_names: list[str] | None = None
    """The datasets' class names in the order of the logits, if a loader had `class_to_idx`."""
    digests: dict[str, np.ndarray] = field(default_factory=dict)
    """The sorted image digests of `train`, `val` and `calibration`."""

    @property
    def fitted(self) -> dict[str, Tensor]:
        tensors = {name: torch.from_numpy(digests) for name, digests in self.digests.items()}
        if self.label_names:
            tensors["label_names"] = torch.tensor([*json.dumps(self.label_names).encode()], dtype=torch.uint8)
        return tensors

    def keep(self, values: Mapping[str, Tensor]) -> None:
        self.digests = {name: tensor.numpy() for name, tensor in values.items() if name != "label_names"}
        if "label_names" in values:
            self.label_names = json.loads(bytes(values["label_names"].tolist()))
