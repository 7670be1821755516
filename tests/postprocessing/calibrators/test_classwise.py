import numpy as np
import pytest

from tests.postprocessing.calibrators.helpers import fit_calibrator, predict_probs, sample_predictions


@pytest.mark.parametrize(
    "name", ["vector", "structured_vector", "structured_matrix", "dirichlet", "isotonic"]
)
def test_probabilities_of_zero_are_accepted(name):
    log_probs, labels = sample_predictions(100, 3)
    log_probs[:2], labels[:2] = [0, -np.inf, -np.inf], [0, 1]
    assert np.isfinite(predict_probs(fit_calibrator(name, log_probs, labels), log_probs)).all()


def test_classes_with_few_validation_images_are_noted():
    log_probs, _ = sample_predictions(30, 3)
    assert not fit_calibrator("vector", log_probs, np.arange(30) % 3).notes()
    [note] = fit_calibrator("vector", log_probs, np.arange(30) % 2).notes()
    assert "1 of 3 classes have fewer than 10 validation images" in note
