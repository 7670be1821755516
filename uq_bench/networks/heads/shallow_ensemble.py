"""A shallow ensemble (Lee et al., 2015): several linear heads on one backbone."""

from torch import Tensor, nn

from uq_bench.core.errors import UserError
from uq_bench.core.options import NonNegativeFloat, PositiveInt
from uq_bench.networks.heads.head import Head, LossContext, compute_log_mean, log_softmax
from uq_bench.networks.heads.linear import count_logits


class ShallowEnsembleHead(Head):
    """Returns the logits of `member_count` linear heads (N × M × K).

    The objective receives the log of their mean probability. With only a loss for each head, all heads would
    converge to the same weights.

    Args:
        member_loss_weight: The weight of the heads' mean cross-entropy, which is added to the loss. At 0, a
            head that is confidently wrong gets no gradient, and stays wrong.
    """

    def __init__(
        self,
        feature_count: int,
        class_count: int,
        *,
        member_count: PositiveInt,
        member_loss_weight: NonNegativeFloat,
    ) -> None:
        super().__init__()
        self.member_count, self.member_loss_weight = member_count, member_loss_weight
        self.classifiers = nn.Linear(feature_count, member_count * count_logits(class_count))

    def forward(self, features: Tensor) -> Tensor:
        if features.ndim != 2:
            raise UserError("A shallow ensemble's method.head needs a backbone without a member axis.")
        return self.classifiers(features).unflatten(1, (self.member_count, -1))

    def compute_training_logits(self, features: Tensor) -> Tensor:
        return compute_log_mean(log_softmax(self(features)), dim=1)

    def compute_regularizer(self, features: Tensor, targets: Tensor, context: LossContext) -> Tensor:
        return -self.member_loss_weight * (targets[:, None] * log_softmax(self(features))).sum(-1).mean()
