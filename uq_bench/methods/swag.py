"""SWAG (Maddox et al., 2019): the mean prediction over a Gaussian fitted to the iterates of training."""

import math
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from itertools import islice

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from uq_bench.core.options import NonNegativeFloat, PositiveInt
from uq_bench.methods.batch import Batches
from uq_bench.methods.snapshots import SnapshotEnsemble
from uq_bench.networks.network import Network
from uq_bench.networks.state_vectors import VECTOR_NAMES, flatten_state, unflatten_state

BATCH_SIZE = 128
"""Of the batches from which BatchNorm's statistics are estimated."""


class Swag(SnapshotEnsemble):
    """Averages over `samples` draws of θ ~ N(θ̄, `scale` · (diag v + DᵀD / (R − 1))), which `fit` stores.

    θ̄, v and the R deviations D come from `SwagTraining`. Each draw gets its own BatchNorm statistics, from
    the same `batch_norm_batches` augmented training batches.
    """

    training_state_keys = ("mean", "variance", "deviations")

    def __init__(
        self,
        networks: Sequence[Network],
        seed: int,
        *,
        samples: PositiveInt,
        scale: NonNegativeFloat,
        batch_norm_batches: PositiveInt,
    ) -> None:
        super().__init__(networks, seed)
        self.samples, self.scale, self.batch_norm_batches = samples, scale, batch_norm_batches
        self.needs_train = bool(_find_batch_norms(self.network))

    def compute_states(self, network_index: int, train: Batches | None) -> Mapping[str, Tensor]:
        source, states = self.networks[network_index], []
        moments, generator = source.training_state, self.generator(network_index)
        network = deepcopy(source, {id(shared): shared for shared in (source.pass_counter, moments)})
        batches = () if train is None else train.iterate_shuffled(BATCH_SIZE, self.seed, 0)
        images = [batch.images for batch in islice(batches, self.batch_norm_batches)]
        for _ in range(self.samples):
            weights = sample_weights(moments, self.scale, generator)
            network.load_state_dict(unflatten_state(network, {"weights": weights}), strict=False)
            _estimate_batch_norm(network, images)
            states.append(flatten_state(network))
        return {name: torch.stack([state[name] for state in states]) for name in VECTOR_NAMES}


def sample_weights(moments: Mapping[str, Tensor], scale: float, generator: torch.Generator) -> Tensor:
    """Return θ̄ + √scale · (√v ⊙ z₁ + Dᵀz₂ / √(R − 1)), without the last term if R < 2."""
    mean, deviations = moments["mean"], moments["deviations"]
    offset = moments["variance"].sqrt() * torch.randn(mean.shape, generator=generator)
    if (rank := len(deviations)) > 1:
        offset += torch.randn(rank, generator=generator) @ deviations / math.sqrt(rank - 1)
    return mean + math.sqrt(scale) * offset


def _estimate_batch_norm(network: Network, batches: Iterable[Tensor]) -> None:
    """Set the running statistics to their means over `batches`. Dropout stays off, as in prediction."""
    for layer in _find_batch_norms(network):
        layer.reset_running_stats()
        layer.train().momentum = None
    for images in batches:
        network(images)


def _find_batch_norms(network: Network) -> list[_BatchNorm]:
    return [
        layer for layer in network.modules() if isinstance(layer, _BatchNorm) and layer.track_running_stats
    ]
