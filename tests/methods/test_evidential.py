import pytest
import torch
from hydra.utils import instantiate
from torch import nn
from torch.testing import assert_close

from uq_bench.core.errors import UserError


def test_the_prediction_is_the_dirichlet_mean_and_its_vacuity(factory):
    head = instantiate(factory.load_config("evidential").head, _partial_=True)
    network, images = factory.create_network(nn.Flatten(), (4, 1, 1), 3, head), torch.randn(6, 4, 1, 1)
    alphas = 1 + network.head.classifier(images.flatten(1)).exp()
    prediction = factory.fit_predictor("evidential", [network])(images)
    assert_close(prediction.probs, torch.distributions.Dirichlet(alphas).mean)
    assert_close(prediction.scores["vacuity"].float(), 3 / alphas.sum(1))


@pytest.mark.parametrize("method", ["evidential", "het", "fvvc_llla"])
def test_a_linear_head_is_rejected(factory, method):
    with pytest.raises(UserError, match=r"method\.head"):
        factory.build_predictor(method, [factory.create_identity_network(3)])
