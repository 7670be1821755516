"""The linear classification head."""

from torch import nn

from uq_bench.networks.heads.head import Head


class LinearHead(Head, nn.Linear):
    """f = Wφ + b. Two classes share one logit, as in the Laplace paper."""

    def __init__(self, feature_count: int, class_count: int) -> None:
        super().__init__(feature_count, count_logits(class_count))


def count_logits(class_count: int) -> int:
    return 1 if class_count == 2 else class_count
