import math

import pytest
import torch
from torch.testing import assert_close

from uq_bench.methods.temperature import optimize_temperature


def create_logit_split(factory, logits, labels):
    return factory.create_split(torch.as_tensor(logits)[:, :, None, None], labels)


@pytest.mark.parametrize("temperature", [3, 0.5, 50, 0.01])
def test_fit_recovers_the_true_temperature(factory, temperature):
    val = create_logit_split(factory, [[temperature * math.log(9), 0]] * 10, [0] * 9 + [1])
    predictor = factory.fit_predictor("temperature", [factory.create_identity_network(2)], val=val)
    assert float(predictor.fitted["temperature"]) == pytest.approx(temperature, rel=1e-4)
    assert_close(predictor(val.images).probs[0], torch.tensor([0.9, 0.1]))
    assert predictor.notes() == [f"T = {temperature}"]


def test_nll_gradient_is_zero_at_the_optimum():
    logits, labels = 5 * torch.randn(200, 7).double(), torch.randint(7, (200,))
    logits[range(200), labels] += 6
    temperature = torch.tensor(optimize_temperature(logits, labels), requires_grad=True)
    torch.nn.functional.cross_entropy(logits / temperature, labels).backward()
    assert abs(temperature.grad) < 1e-6


def test_temperature_reaches_upper_bound_if_all_images_are_misclassified(factory):
    predictor = factory.fit_predictor(
        "temperature",
        [factory.create_identity_network(2)],
        val=create_logit_split(factory, [[2.0, 0]] * 4, [1] * 4),
    )
    assert predictor.notes() == ["T = 1e+03, at the edge of its range"]


def test_temperature_is_one_without_validation_errors(factory):
    val = create_logit_split(factory, [[2.0, 0], [0, 1]], [0, 1])
    predictor = factory.fit_predictor("temperature", [factory.create_identity_network(2)], val=val)
    assert_close(predictor(val.images).probs, val.images.flatten(1).softmax(1))
    assert "no validation image is misclassified" in predictor.notes()[0]


def test_an_ensemble_is_averaged_and_then_scaled(factory):
    networks = [factory.create_identity_network(3), factory.create_identity_network(3)]
    networks[1].head.weight.data *= 4
    logits = torch.randn(60, 3)
    val = create_logit_split(factory, logits, logits.softmax(1).multinomial(1)[:, 0])
    pooled = ((logits.softmax(1) + (4 * logits).softmax(1)) / 2).log()
    prediction = factory.fit_predictor("temperature", networks, val=val)(val.images)
    expected = (pooled / optimize_temperature(pooled, torch.tensor(val.labels))).softmax(1)
    assert_close(prediction.probs, expected, atol=1e-4, rtol=0)
    assert set(prediction.scores) == {"entropy", "mutual_information"}
