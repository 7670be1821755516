"""Prediction with a spectral-normalised neural Gaussian process, SNGP (Liu et al., 2020).

    v = Φᵀ(I + Σ_n Φ_n Φ_nᵀ)⁻¹Φ,   p = softmax(f / √(1 + λv))

Φ is the input of the head's output layer. All classes share v, the posterior variance of a Gaussian process
with unit noise, as in the authors' code.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from uq_bench.core.errors import UserError
from uq_bench.core.options import Literal, NonNegativeFloat
from uq_bench.methods.batch import Batch, Batches
from uq_bench.methods.laplace.search import PriorSearch
from uq_bench.methods.prediction import Prediction, from_logits
from uq_bench.methods.predictor import Predictor
from uq_bench.networks.heads.head import log_softmax
from uq_bench.networks.network import Network

FACTOR_SEARCH = PriorSearch(min_tau=1e-2, max_tau=1e4, step=1, step_divisor=2, refinement_count=6)


class GaussianProcess(Predictor):
    """`mean_field_factor` is λ, or `val_nll` to minimise the validation NLL. The score `variance` is v."""

    needs_train = needs_linear_head = head_only = closed_form = True

    def __init__(
        self,
        networks: Sequence[Network],
        seed: int,
        *,
        mean_field_factor: Literal["val_nll"] | NonNegativeFloat,
    ) -> None:
        super().__init__(networks, seed)
        if self.network.output_layer is None:
            raise UserError("sngp needs a method.head with a linear output layer.")
        self.mean_field_factor, self.needs_val = mean_field_factor, mean_field_factor == "val_nll"

    def fit(self, train: Batches | None, val: Batches | None) -> None:
        assert train is not None
        gram = torch.as_tensor(sum(inputs.T @ inputs for inputs in map(self._compute_inputs, train)))
        identity = torch.eye(len(gram)).to(gram)
        factor = torch.linalg.cholesky(identity + gram, upper=True)
        self.keep({"whitening": torch.linalg.solve_triangular(factor, identity, upper=True)})
        self.keep({"mean_field_factor": self.mean_field_factor if val is None else self._tune_factor(val)})

    def predict(self, batch: Batch) -> Prediction:
        variance = self._compute_variance(batch)
        logits = _scale_logits(batch.logits, variance, self.fitted["mean_field_factor"])
        return from_logits(logits.to(batch.logits.dtype), variance=variance)

    def notes(self) -> list[str]:
        factor = float(self.fitted["mean_field_factor"])
        bound = self.needs_val and FACTOR_SEARCH.find_active_bound(factor)
        return [f"Mean-field factor {factor:.3g}" + (f", at the {bound} edge of its range" if bound else "")]

    def _compute_inputs(self, batch: Batch) -> Tensor:
        return self.network.compute_output_inputs(batch.features).double()

    def _compute_variance(self, batch: Batch) -> Tensor:
        return (self._compute_inputs(batch) @ self.fitted["whitening"]).square().sum(1)

    def _tune_factor(self, val: Batches) -> float:
        parts = ((batch.logits, self._compute_variance(batch), batch.labels) for batch in val)
        logits, variance, labels = map(torch.cat, zip(*parts, strict=True))

        def compute_nll(factor: float) -> float:
            return F.nll_loss(log_softmax(_scale_logits(logits, variance, factor)), labels).item()

        return FACTOR_SEARCH.minimize_loss(lambda factors: list(map(compute_nll, factors)))


def _scale_logits(logits: Tensor, variance: Tensor, factor: Tensor | float) -> Tensor:
    return logits * (1 + factor * variance[:, None]).rsqrt()
