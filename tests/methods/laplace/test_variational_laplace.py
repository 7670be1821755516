import math

import pytest
import torch
from hydra.utils import instantiate
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close


@pytest.mark.parametrize("method", ["fvvc", "lvvc"])
def test_the_head_equals_that_of_the_variational_classifier(factory, method):
    assert factory.load_config(f"{method}_llla").head == factory.load_config(method).head


@pytest.mark.parametrize("method", ["fvvc_llla", "lvvc_llla"])
def test_the_prediction_matches_a_dense_linearisation(factory, method):
    create_head = instantiate(factory.load_config(method).head, _partial_=True)
    network = factory.create_network(nn.Flatten(), (4, 1, 1), 3, create_head).requires_grad_(False)
    images, labels, layer = torch.randn(30, 4, 1, 1), torch.arange(30) % 3, network.head.classifier
    mean, log_variance = network.head.compute_embedding(images.flatten(1))
    weights = torch.cat([layer.weight.flatten(), layer.bias])

    def compute_logits(weights, embeddings=mean):
        return F.linear(embeddings, weights[:12].view(3, 4), weights[12:])

    hessian = torch.autograd.functional.hessian(
        lambda weights: F.cross_entropy(compute_logits(weights), labels, reduction="sum"), weights
    )
    by_weights, by_embeddings = torch.autograd.functional.jacobian(compute_logits, (weights, mean))
    variance = (by_weights @ (hessian + 2 * torch.eye(15)).inverse() * by_weights).sum(-1)
    variance += (by_embeddings.square() * log_variance.exp()).sum((-2, -1))
    split = factory.create_split(images, labels)
    predictor = factory.fit_predictor(method, [network], split, structure="full", prior_precision=2.0)
    assert_close(predictor(images).probs, (network(images) / (1 + math.pi / 8 * variance).sqrt()).softmax(1))
