import numpy as np
import pytest
from scipy.special import logit

from uq_bench.evaluation.classification import compute_calibration_error
from uq_bench.evaluation.per_sample import compute_labelled_metrics
from uq_bench.report.debiased_ece import estimate_debiased_ece


def test_a_calibrated_predictor_keeps_a_third_of_the_plug_in_bias():
    rng, debiased, plug_in = np.random.default_rng(0), [], []
    for _ in range(500):
        confidences = rng.uniform(0.3, 1, 450)
        errors = rng.random(450) > confidences
        debiased.append(estimate_debiased_ece({"log_odds": logit(confidences), "rank": errors}).value)
        plug_in.append(compute_calibration_error(confidences, ~errors))
    assert np.mean(debiased) / np.mean(plug_in) == pytest.approx(1 / 3, abs=0.04)


def test_clear_miscalibration_gives_the_plug_in_value_and_no_residual_bias():
    results = {"log_odds": np.full(100, np.inf), "rank": np.repeat([0, 1], [70, 30])}
    estimate = estimate_debiased_ece(results)
    assert (estimate.value, estimate.residual_bias) == pytest.approx((0.3, 0))


def test_influences_predict_sd_over_independent_test_sets(simulate_split):
    rng = np.random.default_rng(0)
    samples = [simulate_split(rng, rng, 2000, margin=2.5, classes=11) for _ in range(200)]
    estimates = [estimate_debiased_ece(sample) for sample in samples]
    predicted = np.mean([estimate.influences.std() / np.sqrt(2000) for estimate in estimates])
    assert predicted == pytest.approx(np.std([estimate.value for estimate in estimates], ddof=1), rel=0.12)
    assert estimates[0].value == pytest.approx(compute_labelled_metrics(samples[0], 11)["ece"], abs=0.005)
