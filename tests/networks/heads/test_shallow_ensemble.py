import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from tests.networks.heads.losses import compute_head_loss
from uq_bench.core.errors import UserError
from uq_bench.networks.heads.head import log_softmax
from uq_bench.networks.heads.linear import LinearHead


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("member_count", [1, 4])
def test_the_loss_is_that_of_the_mean_plus_those_of_the_heads(build_head, class_count, member_count):
    head = build_head("shallow_ensemble", class_count=class_count, member_count=member_count)
    features, labels, member, probs = torch.randn(5, 6), torch.arange(5) % 2, LinearHead(6, class_count), 0
    member_losses = []
    for index in range(member_count):
        state = head.classifiers.state_dict()
        member.load_state_dict({name: value.chunk(member_count)[index] for name, value in state.items()})
        probs = probs + log_softmax(member(features)).exp() / member_count
        member_losses.append(F.nll_loss(log_softmax(member(features)), labels))
    expected = F.nll_loss(probs.log(), labels) + head.member_loss_weight * sum(member_losses) / member_count
    assert_close(compute_head_loss(head, features, labels)[0], expected)


def test_features_with_a_member_axis_are_rejected(build_head):
    with pytest.raises(UserError, match="member axis"):
        build_head("shallow_ensemble")(torch.zeros(1, 2, 6))
