import pytest
import torch
from torch.distributions import MultivariateNormal, Wishart, kl_divergence
from torch.testing import assert_close

from tests.networks.heads.losses import CONTEXT, compute_head_loss
from uq_bench.core.errors import UserError
from uq_bench.networks.heads.bayesian import BayesianHead
from uq_bench.training.recipe import Recipe


@pytest.fixture(params=["diagonal", "dense"])
def head(request, build_head):
    head = build_head("vbll", covariance=request.param, wishart_scale=0.7).double().requires_grad_(False)
    for parameter in head.parameters():
        parameter += 0.2 * torch.randn_like(parameter)
    return head


def create_posterior(head):
    off_diagonal = 0 if head.off_diagonal is None else head.off_diagonal.tril(-1)
    return MultivariateNormal(
        head.mean.weight, scale_tril=head.log_diagonal.exp().diag_embed() + off_diagonal
    )


def test_the_loss_is_the_negative_evidence_bound(head):
    features, labels = torch.randn(5, 6).double(), torch.arange(5) % 3
    posterior, noise_variance = create_posterior(head), head.log_noise_std.exp().square()
    variance = torch.einsum("ni,kij,nj->nk", features, posterior.covariance_matrix, features) + noise_variance
    logits, identity = features @ posterior.mean.T, torch.eye(6).double()
    bound = logits[range(5), labels] - (logits + variance / 2).logsumexp(1)
    kl = kl_divergence(posterior, MultivariateNormal(0 * identity[0], identity * 2 / 6)).sum()
    # Its exponent of the determinant, (df − K − 1)/2, is (K + 2)/2. The loss omits its normalising constant.
    prior = Wishart(torch.tensor(9.0).double(), identity[:3, :3] / 0.7)
    log_prior = (
        prior.log_prob(noise_variance.reciprocal().diag()) - prior.log_prob(identity[:3, :3]) - 0.7 * 3 / 2
    )
    expected = -bound.mean() + (kl - log_prior) / CONTEXT.train_size
    assert_close(compute_head_loss(head, features, labels)[0], expected)


def test_sampled_logits_match_sampled_weights(head):
    features = torch.randn(4, 6).double()
    expected = features @ create_posterior(head).sample([20_000]).mT
    expected += head.log_noise_std.exp() * torch.randn_like(expected)
    mean, shifted = head.sample_logits(features, torch.tensor([[0.0] * 3, [1.0] * 3]))
    assert_close((mean, shifted - mean), (expected.mean(0), expected.std(0)), atol=0.03, rtol=0.02)


def test_only_the_backbone_has_weight_decay(build_network):
    network = build_network("mlp", (1, 2, 2), method="vbll")
    optimizer = Recipe("sgd", 0.1, 0.9, 0.01, 8, 1, "linear", [], 0, None).create_network_optimizer(network)
    groups = {group["weight_decay"]: set(group["params"]) for group in optimizer.param_groups}
    assert groups == {0.01: set(network.backbone.parameters()), 0: set(network.head.parameters())}


def test_an_oversized_dense_covariance_is_rejected():
    with pytest.raises(UserError, match=r"covariance=dense.*16\.8 GB"):
        BayesianHead(2048, 1000, covariance="dense", prior_scale=1, wishart_scale=1)
