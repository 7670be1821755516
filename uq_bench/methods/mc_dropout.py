"""Monte Carlo dropout (Gal and Ghahramani, 2016): the mean probability over masks throughout the network."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from torch import Tensor, nn

from uq_bench.core.errors import UserError
from uq_bench.core.options import PositiveInt
from uq_bench.methods.batch import Batch, Batches
from uq_bench.methods.prediction import Prediction, from_samples
from uq_bench.methods.predictor import Predictor
from uq_bench.networks.dropout_sampler import DropoutSampler, find_dropout_modules
from uq_bench.networks.inference import apply_in_chunks
from uq_bench.networks.network import Network
from uq_bench.networks.user_model import UserModelAdapter

BASIC_DROPOUT_MODULES = (nn.Dropout, nn.Dropout2d)
"""A predictor that was saved without `fitted["all_dropout"]` samples only these."""


class MonteCarloDropout(Predictor):
    """p = mean softmax over `samples` forward passes, with dropout masks that all images share."""

    logits_only = True

    def __init__(self, networks: Sequence[Network], seed: int, *, samples: PositiveInt) -> None:
        super().__init__(networks, seed)
        self.samples, self.samples_all_dropout = samples, True
        self._sampler: DropoutSampler | None = None
        if not isinstance(self.network, UserModelAdapter):  # a sweep must fail before training
            self._get_sampler(self.network.create_dummy_input(0))
        elif self.network.dropout.p:
            raise UserError(
                "mc_dropout samples the model's dropout layers. For feature_dropout, use ll_dropout."
            )

    def fit(self, train: Batches | None, val: Batches | None) -> None:
        self.keep({"all_dropout": True})
        if isinstance(self.network, UserModelAdapter) and self.network.has_input_shape:
            self._get_sampler(self.network.create_dummy_input(0))

    def keep(self, values: Mapping[str, Any]) -> None:
        super().keep(values)
        if self.samples_all_dropout != ("all_dropout" in self.fitted):
            self.samples_all_dropout, self._sampler = "all_dropout" in self.fitted, None

    def predict(self, batch: Batch) -> Prediction:
        if isinstance(self.network, UserModelAdapter):
            self.network.validate_once(batch.images)
        sampler = self._get_sampler(batch.images)
        passes = (partial(self._sample_logits, sampler, index) for index in range(self.samples))
        return from_samples(apply_in_chunks(forward, batch.images) for forward in passes)

    def _sample_logits(self, sampler: DropoutSampler, index: int, images: Tensor) -> Tensor:
        return sampler.sample_logits(images, self.generator(index))

    def _get_sampler(self, template: Tensor) -> DropoutSampler:
        if self._sampler is None:
            basic = [module for module in self.network.modules() if isinstance(module, BASIC_DROPOUT_MODULES)]
            modules = find_dropout_modules(self.network, template) if self.samples_all_dropout else basic
            self._sampler = DropoutSampler(self.network, modules, template)
        return self._sampler
