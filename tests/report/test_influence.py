import numpy as np
import pytest

from uq_bench.evaluation.detection import auroc
from uq_bench.evaluation.per_sample import compute_labelled_metrics
from uq_bench.records.run import TEST_KEY
from uq_bench.report.influence import INFLUENCE_FUNCTIONS, compute_placements, estimate_metric

SAMPLE_COUNT = 2000


@pytest.mark.parametrize("metric", INFLUENCE_FUNCTIONS)
def test_influences_predict_sd_over_independent_test_sets(metric, simulate_split):
    rng = np.random.default_rng(0)
    samples = [simulate_split(rng, rng, SAMPLE_COUNT, margin=2.5, classes=11) for _ in range(200)]
    sd = np.std([compute_labelled_metrics(sample, 11)[metric] for sample in samples], ddof=1)
    predicted = np.mean(
        [INFLUENCE_FUNCTIONS[metric](sample).std() / np.sqrt(SAMPLE_COUNT) for sample in samples]
    )
    assert predicted == pytest.approx(sd, rel=0.12)


def test_aurc_of_a_constant_confidence_has_the_influences_of_the_error_rate():
    ranks = np.repeat([0, 1], [70, 30])
    influences = INFLUENCE_FUNCTIONS["aurc"]({"rank": ranks, "log_odds": np.full(100, np.inf)})
    assert influences - influences.mean() == pytest.approx(ranks - 0.3)


def test_placements_are_the_rows_and_columns_of_all_pairs():
    rng = np.random.default_rng(0)
    id_scores, ood_scores = rng.integers(3, 9, 30), rng.integers(6, size=20)
    pairs = (np.sign(id_scores[:, None] - ood_scores) + 1) / 2
    rows, columns = compute_placements(id_scores, ood_scores)
    assert rows == pytest.approx(pairs.mean(1))
    assert columns == pytest.approx(pairs.mean(0))
    assert rows.mean() == pytest.approx(auroc(-id_scores, -ood_scores))


def test_accuracy_has_the_binomial_variance(write_run, load_groups):
    write_run(n=SAMPLE_COUNT)
    [run] = load_groups()[0].entries[0].runs
    accuracy = run.values[TEST_KEY]["accuracy"]
    variance = np.square(estimate_metric(run, TEST_KEY, "accuracy").influences).sum()
    assert variance == pytest.approx(accuracy * (1 - accuracy) / (SAMPLE_COUNT - 1))


def test_corrupted_copies_of_an_image_count_as_one_image(write_run, load_groups):
    write_run(shifted=True)
    [run] = load_groups()[0].entries[0].runs
    assert [len(run.split_indices["corrupted/mean", severity]) for severity in (None, 5)] == [4, 2]
    assert len(estimate_metric(run, ("corrupted/mean", None), "accuracy").influences) == 200
