import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.distributions import Dirichlet, kl_divergence
from torch.nn import functional as F
from torch.testing import assert_close

from tests.networks.heads.losses import compute_head_loss
from uq_bench.networks.heads.evidential import compute_uniform_kl


@given(st.lists(st.floats(1, 1e4), min_size=2, max_size=6))
def test_the_kl_matches_torch(values):
    alphas = torch.tensor(values, dtype=torch.float64)
    assert_close(
        compute_uniform_kl(alphas), kl_divergence(Dirichlet(alphas), Dirichlet(torch.ones_like(alphas)))
    )


@pytest.mark.parametrize(("evidence", "activation"), [("exp", torch.exp), ("softplus", F.softplus)])
@pytest.mark.parametrize("loss", ["log", "digamma", "squared"])
def test_the_loss_matches_samples_of_the_dirichlet(build_head, evidence, activation, loss):
    head = build_head(
        "evidential", evidence=evidence, loss=loss, kl_weight=0.6, warmup=0.75, recovery_weight=0
    )
    features, labels = 3 * torch.randn(5, 6), torch.arange(5) % 3
    alphas, targets = 1 + activation(head.classifier(features)), F.one_hot(labels)
    samples = Dirichlet(alphas).sample([20_000])
    data_terms = {
        "log": -targets * samples.mean(0).log(),
        "digamma": -targets * samples.log(),
        "squared": (targets - samples).square(),
    }
    kl = kl_divergence(Dirichlet(alphas.masked_fill(targets == 1, 1)), Dirichlet(torch.ones(3)))
    expected = data_terms[loss].sum(-1).mean() + 0.6 * 0.5 / 0.75 * kl.mean()
    assert_close(compute_head_loss(head, features, labels)[0], expected, atol=0.015, rtol=0)


@pytest.mark.parametrize(
    ("biases", "expected_signs"), [([-50, 0, 0], [-1, 1, 1]), ([0, 900, 0], [-1, 1, -1])]
)
def test_extreme_evidence_keeps_a_corrective_gradient(build_head, biases, expected_signs):
    head = build_head("evidential")
    head.classifier.bias.data = torch.tensor(biases).float()
    compute_head_loss(head, torch.zeros(1, 6), torch.tensor([0]))[0].backward()
    assert (head.classifier.bias.grad * torch.tensor(expected_signs) > 0.01).all()
