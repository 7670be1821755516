"""Prediction with a Variational Classifier, whose embedding is N(μ, σ²)."""

from collections.abc import Sequence

from uq_bench.core.errors import UserError
from uq_bench.core.options import PositiveInt
from uq_bench.methods.sampled_logits import SampledLogits
from uq_bench.networks.heads.variational import VariationalHead
from uq_bench.networks.network import Network


class VariationalClassifier(SampledLogits):
    """p = the mean of softmax f(μ + σ·ε) over `samples` values of ε."""

    def __init__(self, networks: Sequence[Network], seed: int, *, samples: PositiveInt) -> None:
        get_variational_head(networks[0])
        super().__init__(networks, seed, samples=samples)


def get_variational_head(network: Network) -> VariationalHead:
    """Return the head of `network`, or raise `UserError` if it is not a `VariationalHead`."""
    if not isinstance(network.head, VariationalHead):
        raise UserError("A Variational Classifier needs a variational method.head.")
    return network.head
