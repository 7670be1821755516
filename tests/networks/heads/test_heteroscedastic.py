import numpy as np
import torch
from torch.nn import functional as F
from torch.testing import assert_close


def test_the_logit_covariance_is_low_rank_plus_diagonal(build_head):
    head, features = build_head("het", rank=2, temperature=2.0), torch.randn(4, 6)
    roots = (
        torch.stack([*head.sample_logits(features, torch.eye(head.noise_size))], -1)
        - head(features)[..., None]
    )
    factors, scale = head.factors(features).view(4, 2, 3), F.softplus(head.scale(features))
    assert_close(roots @ roots.mT, (factors.mT @ factors + scale.square().diag_embed()) / 4)


def test_the_training_probability_of_two_classes_matches_quadrature(build_head):
    head, features = build_head("het", class_count=2, samples=20_000), 4 * torch.randn(4, 6)
    variance = head.factors(features).square().sum(1, True) + F.softplus(head.scale(features)).square()
    nodes, weights = (torch.tensor(array).float() for array in np.polynomial.hermite_e.hermegauss(80))
    expected = (head(features) + variance.sqrt() / 1.3 * nodes).sigmoid() @ weights / weights.sum()
    assert_close(head.compute_training_logits(features).exp()[:, 1], expected, atol=0.01, rtol=0)
    assert (head(features).sigmoid()[:, 0] - expected).abs().max() > 0.05
