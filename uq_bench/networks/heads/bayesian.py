"""A variational Bayesian last layer, VBLL (Harrison et al., 2024), in its discriminative form.

    logits ~ N(f, diag v),   f_c = m_c·φ,   v_c = φᵀS_cφ + σ_c²
    loss   = −f_y + log Σ exp(f + v/2) + (KL(N(m, S) ‖ prior) − log p(σ)) / N

The loss is the cross-entropy of f plus a term without labels, so any objective can replace the former.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from uq_bench.core.errors import UserError
from uq_bench.core.options import Literal, PositiveFloat
from uq_bench.networks.heads.head import LossContext, StochasticHead

MAX_DENSE_VALUES = 2**28


class BayesianHead(StochasticHead):
    """The weights of class c have the posterior N(m_c, S_c), with S_c = L_c L_cᵀ.

    Args:
        covariance: Whether L_c is diagonal, or lower triangular with K × d × d values in total.
        prior_scale: The prior variance of each weight, in units of 2/d.
        wishart_scale: s in the prior of the noise, log p(σ) = −Σ_c (K + 2) log σ_c + s / (2σ_c²).
    """

    def __init__(
        self,
        feature_count: int,
        class_count: int,
        *,
        covariance: Literal["diagonal", "dense"],
        prior_scale: PositiveFloat,
        wishart_scale: PositiveFloat,
    ) -> None:
        super().__init__()
        shape = (class_count, feature_count, feature_count)
        if covariance == "dense" and math.prod(shape) > MAX_DENSE_VALUES:
            raise UserError(
                f"method.head.covariance=dense needs {class_count} × {feature_count} × {feature_count} "
                f"parameters ({4 * math.prod(shape) / 1e9:.3g} GB). Set it to diagonal."
            )
        self.noise_size = class_count
        self.prior_variance, self.wishart_scale = prior_scale * 2 / feature_count, wishart_scale
        self.mean = nn.Linear(feature_count, class_count, bias=False)
        self.log_diagonal = nn.Parameter(torch.full(shape[:2], -math.log(feature_count)))
        self.off_diagonal = nn.Parameter(torch.zeros(shape)) if covariance == "dense" else None
        self.log_noise_std = nn.Parameter(torch.full((class_count,), -1.0))
        for module in self.modules():  # the regulariser already includes the prior
            vars(module)["weight_decay_factors"] = dict.fromkeys(
                dict(module.named_parameters(recurse=False)), 0
            )

    @property
    def output_layer(self) -> nn.Linear:
        return self.mean

    def forward(self, features: Tensor) -> Tensor:
        return self.mean(features)

    def compute_logit_variance(self, features: Tensor) -> Tensor:
        """Return v (N × K)."""
        if self.off_diagonal is None:
            variance = F.linear(features.square(), (2 * self.log_diagonal).exp())
        else:
            factors = self.off_diagonal.tril(-1) + self.log_diagonal.exp().diag_embed()
            variance = torch.einsum("...i,kij->...kj", features, factors).square().sum(-1)
        return variance + (2 * self.log_noise_std).exp()

    def sample_logits(self, features: Tensor, noise: Tensor) -> Iterator[Tensor]:
        logits, std = self(features), self.compute_logit_variance(features).sqrt()
        return (logits + std * epsilon for epsilon in noise)

    def compute_kl(self) -> Tensor:
        """Return the KL divergence of the weights' posterior from their prior."""
        second_moment = self.mean.weight.square().sum() + (2 * self.log_diagonal).exp().sum()
        if self.off_diagonal is not None:
            second_moment = second_moment + self.off_diagonal.tril(-1).square().sum()
        log_ratios = 2 * self.log_diagonal - math.log(self.prior_variance)
        return 0.5 * (second_moment / self.prior_variance - (log_ratios + 1).sum())

    def compute_regularizer(self, features: Tensor, targets: Tensor, context: LossContext) -> Tensor:
        log_probs = self(features).log_softmax(-1)
        jensen_gap = (log_probs + self.compute_logit_variance(features) / 2).logsumexp(-1).mean()
        log_std = self.log_noise_std
        noise_penalty = (len(log_std) + 2) * log_std + self.wishart_scale / 2 * (-2 * log_std).exp()
        return jensen_gap + (self.compute_kl() + noise_penalty.sum()) / context.train_size
