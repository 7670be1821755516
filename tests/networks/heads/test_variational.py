import pytest
import torch
from torch.distributions import Normal, kl_divergence
from torch.testing import assert_close

from tests.networks.heads.losses import compute_head_loss
from uq_bench.networks.heads.variational import compute_gaussian_kl

LABELS = torch.arange(12) % 3


def test_kl_matches_torch_distributions():
    mean, log_variance, prior_mean = 2 * torch.randn(3, 7, 5).double()
    prior_log_variance = torch.randn(7, 1).double()
    expected = kl_divergence(
        Normal(mean, (log_variance / 2).exp()), Normal(prior_mean, (prior_log_variance / 2).exp())
    )
    assert_close(compute_gaussian_kl(mean, log_variance, prior_mean, prior_log_variance), expected.sum(1))


@pytest.mark.parametrize(
    ("method", "options", "beta"),
    [
        ("fvvc", {}, 0.002),
        ("fvvc", {"sigma": 0.5, "dimensions": 2, "beta": None, "class_means": "orthogonal"}, 1 / 2),
        ("fvvc", {"beta": 0}, 0),
        ("lvvc", {"beta": 1}, 1),
        ("lvvc", {"prior_variance": 4.0, "dimensions": 5, "class_means": "orthogonal"}, 1 / 5),
    ],
)
def test_loss_matches_its_formula(build_head, method, options, beta):
    head, features = build_head(method, **options), torch.randn(12, 6)
    if method == "fvvc":
        mean = head.mean(features) if "dimensions" in options else features
        sigma = prior_sigma = options.get("sigma", 1.0)
    else:
        mean, sigma, prior_sigma = head.mean(features), (head.compute_embedding(features)[1] / 2).exp(), 2.0
        if "prior_variance" not in options:
            head.class_log_variances.data.normal_()
            prior_sigma = (head.get_prior_log_variances()[LABELS] / 2).exp()
    torch.manual_seed(1)
    probs = head.classifier(mean + sigma * torch.randn(8, *mean.shape)).softmax(-1).mean(0)
    kl = kl_divergence(Normal(mean, sigma), Normal(head.class_means()[LABELS], prior_sigma)).sum(1)
    torch.manual_seed(1)
    assert_close(
        compute_head_loss(head, features, LABELS),
        ((beta * kl - probs[range(12), LABELS].log()).mean(), probs.log()),
    )


@pytest.mark.parametrize("method", ["fvvc", "lvvc"])
def test_gradients_are_finite_for_large_features(build_head, method):
    head = build_head(method)
    compute_head_loss(head, torch.cat([torch.randn(6, 6), 1e4 * torch.randn(6, 6)]), LABELS)[0].backward()
    assert all(weight.grad.isfinite().all() and weight.grad.any() for weight in head.parameters())


def test_fixed_prior_variance_is_not_trained(build_head):
    assert not build_head("lvvc", prior_variance=2.0).get_prior_log_variances().requires_grad


@pytest.mark.parametrize("method", ["fvvc", "lvvc"])
def test_merged_class_means_are_diagnosed_as_collapse(build_head, method):
    head = build_head(method, beta=1)
    assert head.diagnose_collapse() is None
    head.class_means.means.data = 5 + 0.01 * torch.randn(3, 6)
    assert "Lower method.head.beta, which is 1" in head.diagnose_collapse()


def test_collapse_threshold_scales_with_prior_std(build_head):
    assert build_head("fvvc", sigma=100.0).diagnose_collapse()
    head = build_head("fvvc", sigma=0.001)
    head.class_means.means.data *= 0.01
    assert head.diagnose_collapse() is None


@pytest.mark.parametrize(("beta", "collapses"), [(1, True), (None, False), (0.002, False)])
def test_only_paper_beta_collapses_on_overlapping_classes(build_head, beta, collapses):
    head, labels = build_head("fvvc", 3, 3, dimensions=64, beta=beta), torch.arange(90) % 3
    features = torch.eye(3)[labels] + torch.randn(90, 3)
    optimizer = torch.optim.AdamW(head.parameters(), 0.03, weight_decay=1.0)
    for _ in range(300):
        optimizer.zero_grad()
        compute_head_loss(head, features, labels)[0].backward()
        optimizer.step()
    assert bool(head.diagnose_collapse()) == collapses


def test_soft_targets_weight_the_divergences_from_each_prior(build_head):
    head, features, targets = (
        build_head("lvvc", beta=1).double(),
        torch.randn(12, 6).double(),
        torch.rand(12, 3),
    )
    targets = targets.double().softmax(1)
    head.class_log_variances.data.normal_()
    mean, log_variance = head.compute_embedding(features)
    priors = Normal(head.class_means(), (head.get_prior_log_variances() / 2).exp())
    divergences = kl_divergence(Normal(mean[:, None], (log_variance[:, None] / 2).exp()), priors).sum(-1)
    assert_close(head.compute_regularizer(features, targets, None), (targets * divergences).sum(1).mean())
