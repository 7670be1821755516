"""Deep deterministic uncertainty, DDU (Mukhoti et al., 2023), for a network with a spectral bound."""

from collections.abc import Sequence

from uq_bench.core.options import PositiveFloat
from uq_bench.methods.batch import Batch, Batches
from uq_bench.methods.prediction import Prediction, from_logits
from uq_bench.methods.temperature import Temperature
from uq_bench.networks.network import Network
from uq_bench.postprocessing.scores.gaussian_density import GaussianDensity


class DeterministicUncertainty(Temperature):
    """Temperature scaling, with the value of `GaussianDensity` as the score `feature_density`.

    Args:
        max_gigabytes: The limit on the size of the K covariance matrices.
    """

    takes_members = False
    needs_train = needs_linear_head = True

    def __init__(self, networks: Sequence[Network], seed: int, *, max_gigabytes: PositiveFloat) -> None:
        super().__init__(networks, seed)
        self.density = GaussianDensity(max_gigabytes=max_gigabytes)
        if (layer := self.network.output_layer) is not None:
            self.density.check_sizes(layer.in_features, self.network.class_count)
        self.density.fitted = self.fitted  # one dictionary, so that the density is stored with the method

    def fit(self, train: Batches | None, val: Batches | None) -> None:
        super().fit(train, val)
        self.density.fit(train, val)

    def predict(self, batch: Batch) -> Prediction:
        return from_logits(super().predict(batch).log_probs, feature_density=self.density(batch))

    def notes(self) -> list[str]:
        return [*super().notes(), *self.density.notes()]
