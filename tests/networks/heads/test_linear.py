import torch
from torch.nn import functional as F
from torch.testing import assert_close

from tests.networks.heads.losses import compute_head_loss
from uq_bench.networks.heads.linear import LinearHead


def test_loss_is_cross_entropy():
    head, features, labels = LinearHead(5, 3), torch.randn(8, 5), torch.arange(8) % 3
    assert_close(
        compute_head_loss(head, features, labels),
        (F.cross_entropy(head(features), labels), head(features).log_softmax(1)),
    )


def test_single_logit_loss_is_stable_for_large_logits():
    head, labels = LinearHead(5, 2), torch.arange(8) % 2
    features = torch.randn(8, 5) * torch.logspace(0, 4, 8)[:, None]
    loss, log_probs = compute_head_loss(head, features, labels)
    assert_close(loss, F.binary_cross_entropy_with_logits(head(features), labels[:, None].float()))
    assert_close(log_probs.diff(), head(features))
