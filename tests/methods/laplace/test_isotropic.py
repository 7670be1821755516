import pytest
from torch import nn
from torch.testing import assert_close


@pytest.mark.parametrize("classes", [2, 4])
def test_logit_variance_matches_isotropic_gaussian(factory, dense, create_problem, classes):
    network, _, val = create_problem(nn.Flatten(), (3, 1, 1), classes)
    predictor = factory.fit_predictor("isotropic", [network], prior_precision=4.0)
    variances = (val.images.flatten(1).square().sum(1, keepdim=True) + 1) / 4
    assert_close(predictor(val.images).log_probs, dense.apply_probit(network(val.images), variances))
    assert not predictor.needs_train and not predictor.needs_val
