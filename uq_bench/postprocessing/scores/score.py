"""The base class of OOD scores."""

from abc import ABC, abstractmethod

from torch import Tensor

from uq_bench.methods.batch import Batch, Batches
from uq_bench.methods.fittable import Fittable


class OodScore(Fittable, ABC):
    """Gives each image one value, higher for more anomalous ones, from the method's first network.

    Options are keyword-only arguments, with their defaults in `conf/score/<name>.yaml`.
    """

    needs_linear_head = True
    fingerprint = ""
    """The digest of its options, network and fitted state, used in store keys."""

    def check_sizes(self, feature_count: int, class_count: int) -> None:
        """Raise `UserError` if these sizes cannot be fitted. A sweep calls it before training."""

    def fit(self, train: Batches | None, val: Batches | None) -> None:
        """Fit on the labelled splits that `needs_train` and `needs_val` request, never on OOD images."""

    @abstractmethod
    def forward(self, batch: Batch) -> Tensor:
        """Return N values for a batch of N images."""
