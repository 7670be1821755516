"""The Laplace paper's non-Bayesian control: covariance I/τ about the last layer, so H = 0."""

from collections.abc import Sequence
from typing import Any

from uq_bench.core.options import Literal, PositiveFloat
from uq_bench.methods.batch import Batches
from uq_bench.methods.laplace.curvature import Curvature, Diagonal
from uq_bench.methods.laplace.last_layer import LastLayerPosterior
from uq_bench.methods.laplace.search import PriorSearch
from uq_bench.networks.network import Network


class Isotropic(LastLayerPosterior):
    """The posterior N(θ, I/τ). It has no curvature, so `prior_precision` excludes the `marglik` rules."""

    needs_train = False
    # With H = 0, τ is the entire posterior precision, so its range is higher.
    search = PriorSearch(min_tau=1e-2, max_tau=1e6, step=1, step_divisor=2, refinement_count=6)

    def __init__(
        self,
        networks: Sequence[Network],
        seed: int,
        *,
        prior_precision: Literal["widest_temperature", "val_nll", "val_ood"] | PositiveFloat,
        **options: Any,
    ) -> None:
        super().__init__(networks, seed, prior_precision=prior_precision, **options)

    def fit_curvature(self, train: Batches | None) -> None:
        """Do nothing, because H = 0."""

    def get_curvatures(self) -> list[Curvature]:
        return [Diagonal(self.head.weight.new_zeros(1, self.head.out_features, self.input_count))]
