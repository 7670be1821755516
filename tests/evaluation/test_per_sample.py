import numpy as np
import pytest
from scipy.special import log_softmax

from uq_bench import metrics
from uq_bench.core.errors import UserError
from uq_bench.evaluation.per_sample import (
    compute_labelled_metrics,
    compute_ood_metrics,
    compute_per_sample_results,
)


def create_results(logits, labels=None, **scores):
    log_probs = log_softmax(np.array(logits, float), axis=1).astype("f4")
    return compute_per_sample_results(
        log_probs, scores, None if labels is None else np.array(labels), "llla on ood/noise"
    )


@pytest.mark.parametrize("class_count", [2, 10, 11])
def test_split_metrics_equal_the_public_metrics(class_count):
    rng = np.random.default_rng(0)
    logits, labels = 2 * rng.normal(size=(300, class_count)), rng.integers(class_count, size=300)
    probs = np.exp(log_softmax(logits, axis=1))
    expected = {
        name: getattr(metrics, name)(probs, labels)
        for name in ("accuracy", "nll", "brier", "ece", "aurc", "augrc", "smooth_ece", "balanced_accuracy")
    }
    expected["mmc"] = metrics.mmc(probs)
    if class_count > 10:
        expected["top5_accuracy"] = metrics.accuracy(probs, labels, top=5)
    assert compute_labelled_metrics(create_results(logits, labels), class_count) == pytest.approx(
        expected, abs=1e-6
    )


def test_saturated_predictions_are_ranked_by_log_odds():
    actual = compute_ood_metrics(
        create_results([[45, 0, 0], [0, 40, 0]]), test=create_results([[60, 0, 0], [0, 0, 50]])
    )
    assert actual == {"mmc": 1, "auroc": 1, "aupr": 1, "fpr95": 0, "fpr95_in": 0}


def test_scores_are_not_normalized_per_batch():
    def concatenate_batches(*scores):
        batches = [create_results([[1, 0]], custom=np.array([score])) for score in scores]
        return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}

    assert (
        compute_ood_metrics(concatenate_batches(1.1, 1.2), test=concatenate_batches(0.8, 0.9))["auroc/custom"]
        == 1
    )


def test_nll_is_exact_where_the_probability_underflows():
    assert compute_labelled_metrics(create_results([[2000, 0]], [1]), 2)["nll"] == 2000


def test_probabilities_of_zero_are_allowed():
    actual = compute_labelled_metrics(create_results([[0, -np.inf], [-np.inf, 0]], [0, 1]), 2)
    assert actual == {
        "accuracy": 1,
        "nll": 0,
        "brier": 0,
        "ece": 0,
        "mmc": 1,
        "aurc": 0,
        "augrc": 0,
        "smooth_ece": 0,
        "balanced_accuracy": 1,
    }


def test_score_name_is_the_metric_suffix():
    test, ood = (
        create_results([[1, 0]], entropy=np.array([0.2])),
        create_results([[2, 0]], entropy=np.array([0.3])),
    )
    actual = compute_ood_metrics(ood, test)
    assert (actual["auroc"], actual["auroc/entropy"], actual["fpr95/entropy"]) == (0, 1, 0)


@pytest.mark.parametrize(("logit", "score"), [(np.nan, 0), (0, np.nan)])
def test_nan_is_an_error_that_names_the_method_and_split(logit, score):
    with pytest.raises(UserError, match="llla on ood/noise contain NaN"):
        create_results([[1, 0], [1, logit]], entropy=np.array([0, score]))
