"""Last-layer Laplace on a Variational Classifier: both the embedding and the classifier are Gaussian."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional as F

from uq_bench.core.options import Literal, PositiveFloat
from uq_bench.methods.batch import Batch
from uq_bench.methods.laplace.llla import LastLayerLaplace
from uq_bench.methods.variational import get_variational_head
from uq_bench.networks.network import Network


class VariationalLaplace(LastLayerLaplace):
    """The probit link, with Var f_c = μᵀΣ_cμ + Σ_j W_cj² σ_j² for the embedding N(μ, σ²).

    That is the variance to first order in both. The posterior covariance Σ is fitted at the means μ. The
    options are those of `LastLayerLaplace`.
    """

    def __init__(
        self,
        networks: Sequence[Network],
        seed: int,
        *,
        structure: Literal["kron", "full"],
        prior_precision: Literal["marglik_temperature", "widest_temperature", "val_nll", "val_ood", "marglik"]
        | PositiveFloat,
    ) -> None:
        head = get_variational_head(networks[0])
        options = {"prior_precision": prior_precision, "link": "probit", "samples": 1}
        super().__init__(networks, seed, structure=structure, damping="exact", **options)
        self.variational_head = head

    def linearize(self, batch: Batch, taus: Tensor) -> tuple[Tensor, Tensor]:
        logits, variances = super().linearize(batch, taus)
        _, log_variance = self.variational_head.compute_embedding(batch.features)
        return logits, variances + F.linear(log_variance.exp(), self.head.weight.square())
