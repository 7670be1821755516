import pytest
import torch
from scipy.special import softmax
from scipy.stats import entropy

from uq_bench.core.errors import UserError


def test_probabilities_are_averaged_not_logits(factory):
    networks, logits = (
        [factory.create_identity_network(2), factory.create_identity_network(2)],
        [[10.0, 0], [0.0, 2]],
    )
    for network, bias in zip(networks, logits, strict=True):
        network.head.bias.data = torch.tensor(bias)
    prediction, probs = (
        factory.fit_predictor("ensemble", networks)(torch.zeros(1, 2, 1, 1)),
        softmax(logits, axis=1),
    )
    assert prediction.probs[0, 0].item() == pytest.approx(0.56, abs=0.001)
    assert prediction.scores["entropy"].item() == pytest.approx(entropy(probs.mean(0)))
    information = entropy(probs.mean(0)) - entropy(probs, axis=1).mean()
    assert prediction.scores["mutual_information"].item() == pytest.approx(information)


def test_saturated_members_preserve_log_odds(factory):
    logits = torch.tensor([5000.0, 0]).view(1, 2, 1, 1)
    assert factory.fit_predictor("ensemble", [factory.create_identity_network(2)] * 2)(
        logits
    ).log_probs.tolist() == [[0, -5000]]


def test_single_network_method_rejects_multiple_members(factory):
    with pytest.raises(UserError, match=r"method\.members=2"):
        factory.build_predictor("llla", [factory.create_identity_network(2)] * 2)
