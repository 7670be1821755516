import pytest
import torch
from torch.testing import assert_close

from uq_bench.networks.attack import compute_top_log_odds, maximize_confidence_pgd


def test_log_odds_of_the_top_class():
    assert_close(compute_top_log_odds(torch.tensor([[0.1, 0.6, 0.3]]).log()), torch.tensor([1.5]).log())
    assert compute_top_log_odds(torch.tensor([[0.0, 500]]).log_softmax(1)) == 500


@pytest.mark.parametrize(("scale", "clip"), [(1, True), (2000, False)])
@pytest.mark.parametrize("class_count", [2, 5])
def test_attack_increases_confidence_within_radius_despite_saturation(
    build_network, scale, clip, class_count
):
    network, clean = (
        build_network("mlp", (1, 4, 4), class_count, hidden=[16]),
        scale * torch.rand(32, 1, 4, 4),
    )
    with torch.no_grad():
        attacked = maximize_confidence_pgd(network, clean, steps=10, step_size=0.05, radius=0.3, clip=clip)

    def compute_log_odds(images):
        logits = network(images)
        return logits[:, 0].abs() if class_count == 2 else compute_top_log_odds(logits)

    assert (compute_log_odds(attacked) > compute_log_odds(clean)).all()
    assert (attacked - clean).abs().max() == pytest.approx(0.3, abs=1e-3)
    assert (attacked.min() >= 0 and attacked.max() <= 1) == clip
    assert not attacked.requires_grad and all(weight.grad is None for weight in network.parameters())


def test_attack_step_equals_step_size(build_network):
    network, clean = build_network("mlp", (1, 4, 4), 2, hidden=[]), torch.rand(8, 1, 4, 4)
    attacked = maximize_confidence_pgd(network, clean, steps=3, step_size=0.01, radius=0.3, clip=False)
    assert_close(attacked, clean + 0.03 * (network(clean) * network.head.weight).sign().view_as(clean))
