"""Evidential deep learning (Sensoy et al., 2018): a Dirichlet distribution over the class probabilities.

α = 1 + evidence(f),   f = Wφ + b,   S = Σ α,   p = α / S
loss = data term + λ · KL(Dir(α̃) ‖ Dir(1)) + ρ · Σ_c t_c softplus(−f_c)

with α̃ = t + (1 − t) ⊙ α for the targets t. The last term is not the paper's. Without it, a class whose
evidence has fallen to 0 has no gradient, and is never predicted again.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from uq_bench.core.options import Fraction, Literal, NonNegativeFloat
from uq_bench.networks.heads.head import Head, LossContext

MAX_LOG_ALPHA = 20.0
"""In the regulariser only. Above it, the terms of the KL cancel even in float64."""


class EvidentialHead(Head):
    """Returns log α as its logits, whose softmax is p.

    The regulariser includes the data term's difference from the cross-entropy, so objectives still apply.

    Args:
        evidence: The activation that maps f to the evidence.
        loss: The data term: −log p_y, or the expectation under Dir(α) of the cross-entropy (`digamma`) or
            of the squared error.
        kl_weight: The final λ. None selects 1/K.
        warmup: The fraction of the training over which λ rises from 0.
        recovery_weight: ρ.
    """

    def __init__(
        self,
        feature_count: int,
        class_count: int,
        *,
        evidence: Literal["exp", "softplus"],
        loss: Literal["log", "digamma", "squared"],
        kl_weight: NonNegativeFloat | None,
        warmup: Fraction,
        recovery_weight: NonNegativeFloat,
    ) -> None:
        super().__init__()
        self.classifier = nn.Linear(feature_count, class_count)
        self.evidence, self.loss, self.warmup, self.recovery_weight = evidence, loss, warmup, recovery_weight
        self.kl_weight = 1 / class_count if kl_weight is None else kl_weight

    def forward(self, features: Tensor) -> Tensor:
        outputs = self.classifier(features)
        return F.softplus(outputs) if self.evidence == "exp" else F.softplus(outputs).log1p()

    def compute_regularizer(self, features: Tensor, targets: Tensor, context: LossContext) -> Tensor:
        features = features.movedim(0, -2)  # any member axis comes first, so that `targets` broadcast
        log_alphas = self(features).double()
        alphas = (log_alphas - (log_alphas - MAX_LOG_ALPHA).relu().detach()).exp()  # keeps the gradient
        total = alphas.sum(-1, keepdim=True)
        probs = alphas / total
        if self.loss == "digamma":
            excess = targets * (total.digamma() - alphas.digamma() + probs.log())
        elif self.loss == "squared":
            excess = (targets - probs).square() + probs * (1 - probs) / (total + 1) + targets * probs.log()
        else:
            excess = torch.zeros_like(probs)
        weight = self.kl_weight * ((context.progress / self.warmup).clamp(max=1) if self.warmup else 1)
        kl = compute_uniform_kl(targets + (1 - targets) * alphas)
        recovery = self.recovery_weight * targets * F.softplus(-self.classifier(features))
        return ((excess + recovery).sum(-1) + weight * kl).mean().to(features.dtype)

    def get_class_embeddings(self) -> Tensor:
        return self.classifier.weight


def compute_uniform_kl(alphas: Tensor) -> Tensor:
    """Return KL(Dir(`alphas`) ‖ Dir(1)) over the last axis."""
    total = alphas.sum(-1, keepdim=True)
    terms = (alphas - 1) * (alphas.digamma() - total.digamma()) - alphas.lgamma()
    return terms.sum(-1) + total[..., 0].lgamma() - math.lgamma(alphas.shape[-1])
