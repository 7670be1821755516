import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.metrics import balanced_accuracy_score, confusion_matrix, precision_recall_fscore_support

from uq_bench.cli import main
from uq_bench.report.classes import ClassResults, build_class_tables, describe_weakest_classes
from uq_bench.report.figures.classes import compute_confusion_matrix
from uq_bench.report.statistics import compute_wilson_interval


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(1, 500), st.floats(0, 1))
def test_the_wilson_interval_matches_scipy(count, rate):
    successes = round(rate * count)
    expected = binomtest(successes, count).proportion_ci(method="wilson")
    assert compute_wilson_interval(successes / count, count) == pytest.approx(tuple(expected), abs=1e-12)


def test_rates_and_confusions_match_scikit_learn(write_run, load_groups):
    for method, seed in [("vanilla", 0), ("vanilla", 1), ("llla", 0)]:
        write_run(method, seed, classes=[f"c{index}" for index in range(25)], n=1000, margin=3)
    [group] = load_groups()
    results = ClassResults(group.entries[0])
    precision, recall, _, support = precision_recall_fscore_support(
        results.labels, results.predicted, average=None
    )
    np.testing.assert_allclose(
        [results.precision, results.recall, 2 * results.support], [precision, recall, support]
    )

    selected, matrix = compute_confusion_matrix(results)
    expected = confusion_matrix(results.labels, results.predicted, normalize="true")
    np.testing.assert_allclose(matrix[:, :-1], expected[np.ix_(selected, selected)])
    np.testing.assert_allclose(matrix.sum(1), 1)
    assert recall[selected].max() <= np.delete(recall, selected).min()

    (weakest, per_class), _ = build_class_tables(group, group.entries[1])
    assert weakest.rows[0][1].parts["mean"] == pytest.approx(
        balanced_accuracy_score(results.labels, results.predicted)
    )
    assert (len(per_class.rows), per_class.page_row_count, per_class.rows[0][-1]) == (50, 20, "llla")


def test_a_group_is_one_sample_of_an_interval(write_run, load_groups):
    write_run(add_columns=lambda _, columns: {"group": columns.get("label", np.zeros(200, int))})
    [group] = load_groups()
    [table], _ = build_class_tables(group, group.entries[0])
    rate, *interval = table.rows[0][2].parts.values()
    assert interval == pytest.approx(compute_wilson_interval(rate, 1))


def test_score_reports_a_rare_class_and_no_recall_for_an_absent_one(tmp_path, read_csv, capsys):
    np.savez(
        tmp_path / "model.npz", probs=np.tile([0.7, 0.2, 0.1], (100, 1)), labels=np.repeat([0, 1], [98, 2])
    )
    assert main(["score", str(tmp_path / "model.npz"), "--out", str(tmp_path / "out")]) == 0
    assert (
        "Class 1 (lowest recall, rarest; 2 of 100 test images): model has recall 0.00"
        in capsys.readouterr().out
    )
    rows = read_csv(tmp_path / "out/report/tables/external_external_classes.csv")
    assert [(row["Class"], row["Recall"], row["Precision"]) for row in rows] == [
        ("1", "0.0", ""),
        ("0", "1.0", "0.98"),
        ("2", "", ""),
    ]
    assert (tmp_path / "out/report/figures/external_external_confusion_matrix.png").is_file()


@pytest.mark.parametrize(
    ("recall", "coverage", "is_warning"), [(0.93, 0.88, False), (0.5, 0.88, True), (0.93, 0.7, True)]
)
def test_only_low_recall_or_coverage_is_a_warning(recall, coverage, is_warning, write_run, load_groups):
    indices = np.arange(200)
    columns = {
        "label": indices // 100,
        "rank": (indices < round(100 * (1 - recall))).astype(int),
        "coverage-lac": indices >= round(100 * (1 - coverage)),
    }
    options = {"classes": ["a", "b"], "split_keys": [], "config": {"conformal": {"coverage": 0.9}}}
    write_run(add_columns=lambda *_: columns, **options)
    [group] = load_groups()
    [finding] = describe_weakest_classes(group, group.entries[0])
    assert f"has recall {recall:.2f}" in finding.text and finding.is_warning == is_warning
