import numpy as np
import pytest
import torch
from scipy.special import softmax
from torch import nn

import uq_bench


@pytest.fixture
def fit_predictor(problem):
    def fit(calibrator):
        loaders = problem.loader[:3], problem.loader[3:]
        return uq_bench.fit("vanilla", nn.Sequential(problem.head), *loaders, calibrator=calibrator)

    return fit


def test_predictions_follow_the_equation(problem, fit_predictor):
    predictor, train = fit_predictor(("distance_aware", {"growth": 7})), problem.train[:192]
    features = problem.test * np.geomspace(0.1, 100, 30)[:, None]
    radius = np.linalg.norm(train - train.mean(0), axis=1).max()
    excess = np.maximum(np.linalg.norm(features - train.mean(0), axis=1) / radius - 1, 0)
    temperatures = predictor.calibrator.fitted["temperature"].item() * np.sqrt(1 + 7 * excess**3)
    expected = softmax((features @ problem.weight.T + problem.bias) / temperatures[:, None], axis=1)
    assert excess.min() == 0 < excess.max()
    assert predictor(torch.tensor(features).float()).probs.numpy() == pytest.approx(expected, abs=1e-6)


def test_it_equals_temperature_on_training_features_and_is_uniform_far_from_them(problem, fit_predictor):
    predictor, reference = fit_predictor("distance_aware"), fit_predictor("temperature")
    features, far_features = problem.loader[0][0], 1e6 * problem.images[1:]
    torch.testing.assert_close(predictor(features).probs, reference(features).probs)
    assert predictor(far_features).probs.max() < 0.201
    assert torch.equal(*(model(10 * problem.images).log_probs.argmax(1) for model in (predictor, reference)))


def test_training_images_are_required(problem):
    with pytest.raises(uq_bench.UserError, match="calibrator is fitted on training images"):
        uq_bench.fit("vanilla", problem.head, val=problem.loader, calibrator="distance_aware")


def test_a_negative_growth_is_rejected_before_training(get_error_message):
    assert "growth" in get_error_message("calibrator=distance_aware", "calibrator.growth=-1")
