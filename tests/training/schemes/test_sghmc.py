import pytest
import torch
from torch import nn
from torch.testing import assert_close

from uq_bench.training.schemes.sghmc import SghmcOptimizer


@pytest.mark.parametrize(("friction", "temperature"), [(0.1, 1.0), (1.0, 1.0), (0.3, 0.1)])
def test_chains_reach_the_gaussian_posterior(friction, temperature):
    torch.manual_seed(0)
    hessian, train_size, weight_decay = torch.tensor([[1.0, 0.6], [0.6, 1.0]]), 50, 0.5
    chains, optimum = nn.Parameter(torch.zeros(8000, 2)), torch.tensor([1.0, -1.0])
    options = {"friction": friction, "temperature": temperature, "train_size": train_size}
    optimizer = SghmcOptimizer([chains], lr=0.02, weight_decay=weight_decay, **options)
    for _ in range(400):
        chains.grad = (chains.detach() - optimum) @ hessian
        optimizer.step()
    inverse = (hessian + weight_decay * torch.eye(2)).inverse()
    assert_close(chains.mean(0), inverse @ hessian @ optimum, atol=0.01, rtol=0)
    assert_close(chains.T.cov() * train_size / temperature, inverse, atol=0.04, rtol=0)


def test_above_max_noisy_lr_it_equals_sgd_with_momentum():
    actual, expected = (nn.Parameter(torch.arange(4.0)) for _ in range(2))
    options = {"friction": 0.25, "temperature": 1, "train_size": 1, "max_noisy_lr": 0.05}
    optimizers = {
        actual: SghmcOptimizer([actual], lr=0.1, weight_decay=0.2, **options),
        expected: torch.optim.SGD([expected], lr=0.1, weight_decay=0.2, momentum=0.75),
    }
    for _ in range(10):
        for parameter, optimizer in optimizers.items():
            parameter.grad = parameter.detach().cos()
            optimizer.step()
    assert_close(actual, expected)
