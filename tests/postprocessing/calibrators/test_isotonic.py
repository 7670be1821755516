import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.isotonic import IsotonicRegression

from tests.postprocessing.calibrators.helpers import fit_calibrator, predict_probs, sample_predictions


@given(st.integers(0, 2**31), st.integers(2, 6), st.integers(6, 300))
def test_predictions_equal_those_of_scikit_learn(seed, class_count, row_count):
    log_probs, labels = sample_predictions(row_count, class_count, seed)
    labels[:class_count] = range(class_count)
    queries = np.concatenate([log_probs, sample_predictions(50, class_count, seed + 1)[0]])
    columns = [
        IsotonicRegression(out_of_bounds="clip")
        .fit(probs, labels == index)
        .predict(np.exp(queries[:, index]))
        for index, probs in enumerate(np.exp(log_probs).T)
    ]
    mapped = np.stack(columns, axis=1)
    mapped[mapped.sum(1) == 0] = 1
    expected = (row_count * mapped / mapped.sum(1, keepdims=True) + 1 / class_count) / (row_count + 1)
    actual = predict_probs(fit_calibrator("isotonic", log_probs, labels), queries)
    assert actual == pytest.approx(expected, abs=1e-6)


def test_a_class_without_validation_images_can_still_be_predicted():
    calibrator = fit_calibrator("isotonic", np.log([[0.8, 0.1, 0.1], [0.1, 0.8, 0.1]]), [0, 1])
    assert predict_probs(calibrator, np.log([[0.1, 0.1, 0.8]])).argmax() == 2
