import pytest
import torch
from hydra.utils import instantiate
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import DotProduct
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close


@pytest.fixture
def network(factory):
    head = instantiate(factory.load_config("sngp").head, dimensions=64, _partial_=True)
    return factory.create_network(nn.Flatten(), (2, 1, 1), 3, head).requires_grad_(False)


def test_the_variance_is_that_of_a_gaussian_process(factory, network):
    train, test = torch.randn(40, 2, 1, 1), 3 * torch.randn(9, 2, 1, 1)
    split = factory.create_split(train, torch.arange(40) % 3)
    prediction = factory.fit_predictor("sngp", [network], split, mean_field_factor=2.0)(test)
    train_inputs, test_inputs = (network.compute_output_inputs(x.flatten(1)).double() for x in (train, test))
    process = GaussianProcessRegressor(DotProduct(0, "fixed"), alpha=1).fit(train_inputs.numpy(), [0] * 40)
    variance = torch.tensor(process.predict(test_inputs.numpy(), return_std=True)[1]).square()
    assert_close(prediction.scores["variance"], variance, atol=1e-5, rtol=1e-4)
    assert_close(prediction.probs, (network(test) / (1 + 2 * variance[:, None]).sqrt()).softmax(1).float())


def test_the_tuned_factor_minimises_the_validation_nll(factory, network):
    network.head.classifier.weight *= 20
    images = torch.randn(200, 2, 1, 1)
    labels = torch.distributions.Categorical(logits=network(images) / 4).sample()
    train, val = factory.create_split(images[:50], labels[:50]), factory.create_split(images, labels)
    predictor = factory.fit_predictor("sngp", [network], train, val)
    tuned, losses = float(predictor.fitted["mean_field_factor"]), []
    for factor in (tuned, tuned * 1.2, tuned / 1.2):
        predictor.keep({"mean_field_factor": factor})
        losses.append(F.nll_loss(predictor(images).log_probs, labels))
    assert losses[0] < min(losses[1:])
