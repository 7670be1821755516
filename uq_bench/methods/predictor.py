"""The base class of uncertainty methods."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import torch
from lightning import LightningModule
from torch import Tensor, nn

from uq_bench.core.errors import UserError
from uq_bench.core.seeds import SeedName, derive_seed
from uq_bench.methods.batch import Batch, Batches
from uq_bench.methods.fittable import Fittable
from uq_bench.methods.prediction import Prediction
from uq_bench.networks.inference import use_evaluation_mode
from uq_bench.networks.network import Network


class Predictor(Fittable, LightningModule, ABC):
    """Computes predictions from trained networks. Options are keyword-only, with defaults in the YAML.

    A sweep first constructs each predictor with untrained networks, so a `UserError` from the constructor
    stops it before training.

    Args:
        networks: One network with one member, unless the class sets `takes_members`.
        seed: The base seed of `generator`.
    """

    takes_members: ClassVar[bool] = False
    head_only = closed_form = False
    logits_only: ClassVar[bool] = False
    """Whether it reads no features, so that a user's model needs no linear head. Not inherited."""
    training_state_keys: tuple[str, ...] = ()
    """The tensors that `fit` reads from `network.training_state`."""

    def __init__(self, networks: Sequence[Network], seed: int) -> None:
        super().__init__()
        if (count := sum(network.member_count for network in networks)) > 1 and not self.takes_members:
            raise UserError(
                f"This method takes one network, but method.members={len(networks)} gives {count} members."
            )
        self.members = nn.ModuleList(networks)
        self.networks, self.seed = tuple(networks), seed
        self.eval()

    @property
    def network(self) -> Network:
        return self.networks[0]

    def fit(self, train: Batches | None, val: Batches | None) -> None:
        """Fit on the splits that `needs_train` and `needs_val` request, and pass the state to `keep`."""

    @abstractmethod
    def predict(self, batch: Batch) -> Prediction: ...

    def keep(self, values: Mapping[str, Any]) -> None:
        super().keep(values)
        self.fitted.to(self.network.device)

    def generator(self, *names: str | int) -> torch.Generator:
        """Return a new generator seeded by `seed` and `names`, so samples do not depend on the batching."""
        return torch.Generator().manual_seed(derive_seed(self.seed, SeedName.PREDICTION, *names))

    def forward(self, images: Tensor) -> Prediction:
        with use_evaluation_mode():
            return self.predict(Batch.from_images(self.networks, images))

    def train(self, mode: bool = True) -> Self:
        """Stay in eval mode: in train mode, BatchNorm would make a prediction depend on its batch."""
        return super().train(False)
