"""Prediction with a stochastic head: the mean softmax over samples of its logits. One backbone pass."""

from collections.abc import Sequence

import torch

from uq_bench.core.errors import UserError
from uq_bench.core.options import PositiveInt
from uq_bench.methods.batch import Batch
from uq_bench.methods.prediction import Prediction, from_samples
from uq_bench.methods.predictor import Predictor
from uq_bench.networks.heads.head import StochasticHead
from uq_bench.networks.network import Network


class SampledLogits(Predictor):
    """Averages over `samples` antithetic values of the noise ε of a `StochasticHead`."""

    head_only = True

    def __init__(self, networks: Sequence[Network], seed: int, *, samples: PositiveInt) -> None:
        super().__init__(networks, seed)
        if not isinstance(self.network.head, StochasticHead):
            raise UserError("This method samples logits, so method.head must be a StochasticHead.")
        self.head, self.samples = self.network.head, samples

    def predict(self, batch: Batch) -> Prediction:
        # All images share ε, so the Monte Carlo error would not average out. Antithetic pairs reduce it.
        half = torch.randn(-(-self.samples // 2), self.head.noise_size, generator=self.generator())
        noise = torch.cat([half, -half])[: self.samples].to(batch.features)
        return from_samples(self.head.sample_logits(batch.features, noise))
