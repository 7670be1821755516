"""The Variational Classifier: a Gaussian embedding, regularised towards its class's prior.

    p(y|x) = mean over samples of softmax f(μ + σ·ε),   ε ~ N(0, I)
    loss   = −log p(y|x) + β · KL(N(μ, σ²) ‖ N(m_y, s_y²))

The paper states β = 1, at which the class means merge and accuracy falls to chance. Here β is
far smaller. With `beta=None`, it is 1/k for an embedding of k dimensions.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from uq_bench.core.options import Literal, NonNegativeFloat, PositiveFloat, PositiveInt
from uq_bench.networks.heads.class_means import LearnedMeans, OrthogonalMeans
from uq_bench.networks.heads.head import LossContext, StochasticHead, compute_log_mean, log_softmax

LOG_VARIANCE_BOUND = 8.0
MIN_CLASS_MEAN_DISTANCE = 0.25
"""In prior standard deviations. If all means are closer than this to their centroid, they have collapsed."""


def compute_gaussian_kl(
    mean: Tensor, log_variance: Tensor, prior_mean: Tensor, prior_log_variance: Tensor
) -> Tensor:
    """Return KL(q ‖ prior) for diagonal Gaussians, summed over the last axis."""
    log_ratio = log_variance - prior_log_variance
    distance = (mean - prior_mean).square() * (-prior_log_variance).exp()
    return 0.5 * (log_ratio.exp() - log_ratio - 1 + distance).sum(-1)


def _bound_log_variance(log_variance: Tensor) -> Tensor:
    # Unlike a clamp, tanh has a nonzero gradient near the bound.
    return LOG_VARIANCE_BOUND * torch.tanh(log_variance / LOG_VARIANCE_BOUND)


class VariationalHead(StochasticHead):
    """A Gaussian embedding followed by a linear classifier.

    Args:
        dimensions: The embedding size k. None selects `feature_count`.
        beta: The weight β of the KL term. None selects 1/k.
        samples: The number of embedding samples for each image in training.
        class_means: Selects `LearnedMeans` or `OrthogonalMeans`.
        radius: The norm of orthogonal class means, which is trainable if `learn_radius`.
    """

    def __init__(
        self,
        feature_count: int,
        class_count: int,
        *,
        dimensions: PositiveInt | None,
        beta: NonNegativeFloat | None,
        samples: PositiveInt,
        class_means: Literal["learned", "orthogonal"],
        radius: PositiveFloat,
        learn_radius: bool,
    ) -> None:
        super().__init__()
        self.dimensions = self.noise_size = dimensions or feature_count
        self.classifier = nn.Linear(self.dimensions, class_count)
        self.class_means = (
            LearnedMeans(self.classifier.weight, after_relu=dimensions is None)
            if class_means == "learned"
            else OrthogonalMeans(class_count, self.dimensions, radius, learn_radius)
        )
        self.beta = 1 / self.dimensions if beta is None else beta
        self.samples = samples

    @abstractmethod
    def compute_embedding(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the embedding's mean (N × k) and log-variance (N × k, or 1 × k if it is constant)."""

    @abstractmethod
    def get_prior_log_variances(self) -> Tensor:
        """Return log s_y² for each class (K × 1)."""

    def forward(self, features: Tensor) -> Tensor:
        return self.classifier(self.compute_embedding(features)[0])

    def sample_logits(self, features: Tensor, noise: Tensor) -> Iterator[Tensor]:
        mean, log_variance = self.compute_embedding(features)
        logits, std = self.classifier(mean), (0.5 * log_variance).exp()
        # f is linear, so a constant σ needs one matrix product for each sample, not for each image.
        return (logits + F.linear(std * epsilon, self.classifier.weight) for epsilon in noise)

    @property
    def output_layer(self) -> nn.Linear:
        return self.classifier

    def compute_output_inputs(self, features: Tensor) -> Tensor:
        return self.compute_embedding(features)[0]

    def compute_training_logits(self, features: Tensor) -> Tensor:
        """Return log p(y|x), from `samples` independent draws for each image."""
        mean, log_variance = self.compute_embedding(features)
        noise = torch.randn(self.samples, *mean.shape, dtype=mean.dtype, device=mean.device)
        return compute_log_mean(log_softmax(self.classifier(mean + (0.5 * log_variance).exp() * noise)))

    def compute_regularizer(self, features: Tensor, targets: Tensor, context: LossContext) -> Tensor:
        """Return β · Σ_c t_c KL(q ‖ prior of class c), averaged over the batch.

        That sum is the KL to one Gaussian, of the priors' weighted precision and mean, plus a constant.
        """
        means, log_variances = self.class_means(), self.get_prior_log_variances()
        weights = targets * (-log_variances.T).exp()
        precision = weights.sum(1, keepdim=True)
        pooled_mean = weights / precision @ means
        mean, log_variance = (tensor.movedim(0, -2) for tensor in self.compute_embedding(features))
        kl = compute_gaussian_kl(mean, log_variance, pooled_mean, -precision.log())
        scatter = weights @ means.square().sum(1, True) - precision * pooled_mean.square().sum(1, True)
        constant = 0.5 * (scatter + self.dimensions * (targets @ log_variances + precision.log()))
        return self.beta * (kl.mean() + constant.mean())

    def get_class_embeddings(self) -> Tensor:
        return self.class_means()

    def diagnose_collapse(self) -> str | None:
        means = self.class_means()
        distances = (means - means.mean(0)).norm(dim=1) * (-0.5 * self.get_prior_log_variances()[:, 0]).exp()
        if distances.max() < MIN_CLASS_MEAN_DISTANCE:
            return f"the class means have merged. Lower method.head.beta, which is {self.beta:g}"
        return None


class FixedVarianceHead(VariationalHead):
    """The embedding and the priors have the constant σ `sigma`. Without `dimensions`, μ is the features."""

    log_variance: Tensor

    def __init__(self, feature_count: int, class_count: int, *, sigma: PositiveFloat, **options: Any) -> None:
        super().__init__(feature_count, class_count, **options)
        self.mean = nn.Linear(feature_count, self.dimensions) if options["dimensions"] else nn.Identity()
        self.register_buffer("log_variance", torch.full((1, self.dimensions), 2 * math.log(sigma)))

    def compute_embedding(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return self.mean(features), self.log_variance

    def get_prior_log_variances(self) -> Tensor:
        return self.log_variance[:, :1].expand(self.classifier.out_features, 1)


class LearnedVarianceHead(VariationalHead):
    """Linear layers compute μ and log σ². `prior_variance` is a constant, or learned for each class."""

    def __init__(
        self,
        feature_count: int,
        class_count: int,
        *,
        prior_variance: Literal["learned"] | PositiveFloat,
        **options: Any,
    ) -> None:
        super().__init__(feature_count, class_count, **options)
        self.mean = nn.Linear(feature_count, self.dimensions)
        self.log_variance = nn.Linear(feature_count, self.dimensions)
        self.is_prior_learned = prior_variance == "learned"
        initial_value = 0.0 if prior_variance == "learned" else math.log(prior_variance)
        log_variances = torch.full((class_count, 1), initial_value)
        self.class_log_variances = nn.Parameter(log_variances, requires_grad=self.is_prior_learned)

    def compute_embedding(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return self.mean(features), _bound_log_variance(self.log_variance(features))

    def get_prior_log_variances(self) -> Tensor:
        log_variances = self.class_log_variances
        return _bound_log_variance(log_variances) if self.is_prior_learned else log_variances
