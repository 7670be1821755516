from statistics import fmean, stdev

import pytest

from uq_bench.records.run import TEST_KEY, RunRecord
from uq_bench.report.comparisons import PairedTestResult
from uq_bench.report.leaderboard import Leaderboard
from uq_bench.report.statistics import Difference
from uq_bench.report.tables import BLANK, Verdict


@pytest.fixture
def build_tables(load_groups):
    return lambda baseline=None: {
        table.name: table for table in Leaderboard(load_groups()[0], baseline).build_tables()
    }


def get_column(table, index):
    return {row[0]: row[index] for row in table.rows}


def test_only_true_difference_is_significant(write_run, build_tables, load_groups):
    for method, margin in [("weak", 0.5), ("vanilla", 2), ("twin", 2)]:
        for seed in range(3):
            write_run(method, seed, margin=margin, n=2000)
    actual = build_tables()
    accuracies = get_column(actual["test"], 2)
    values = load_groups()[0].entries[0].get_values(TEST_KEY, "accuracy")
    assert accuracies["weak"].text == f"{fmean(values):.4f} ± {stdev(values):.4f}"
    for index in (2, 3):  # accuracy, where higher is better, and NLL
        assert [cell.bold for cell in get_column(actual["test"], index).values()] == [False, True, True]
    assert [heading.name for heading in actual["test"].headings[1:4]] == ["Seeds", "Accuracy ↑", "NLL ↓"]

    weak, twin = get_column(actual["test_differences"], 1).values()
    assert (weak.bold, twin.bold) == (True, False)
    assert weak.parts["difference"] == pytest.approx(fmean(values) - accuracies["vanilla"].parts["mean"])
    assert weak.parts["corrected p"] == pytest.approx(2 * weak.parts["p"])
    assert weak.parts["high"] < 0
    assert twin.parts["low"] < 0 < twin.parts["high"]
    assert list(get_column(build_tables("weak")["test_differences"], 1)) == ["vanilla", "twin"]


def test_verdicts_follow_the_direction_of_each_metric(write_run, build_tables):
    for method, margin in [("vanilla", 2), ("weak", 0.5), ("strong", 4)]:
        write_run(method, margin=margin)
    for index in (1, 2):  # accuracy and NLL
        cells = get_column(build_tables()["test_differences"], index)
        assert (cells["weak"].verdict, cells["strong"].verdict) == (Verdict.WORSE, Verdict.BETTER)


def test_the_ece_difference_is_shown_debiased_and_csv_keeps_the_plug_in_value(
    write_run, build_tables, load_groups
):
    write_run("vanilla")
    write_run("llla", margin=4)
    [vanilla], [llla] = (entry.get_values(TEST_KEY, "ece") for entry in load_groups()[0].entries)
    table = build_tables()["test_differences"]
    cell = get_column(table, 4)["llla"]
    assert cell.parts["difference"] == llla - vanilla != cell.parts["debiased difference"]
    assert cell.parts["debiased difference"] == pytest.approx((cell.parts["low"] + cell.parts["high"]) / 2)
    assert cell.text.endswith("‡")
    assert "‡ Debiased" in table.note


def test_infinite_nll_is_untested_and_noted(write_run, build_tables):
    write_run("vanilla")
    write_run("twin")
    run = RunRecord.read(directory := write_run("hard"))
    run.results = [row._replace(value=float("inf")) if row.metric == "nll" else row for row in run.results]
    run.write(directory)
    table = build_tables()["test_differences"]
    assert [cell == BLANK for cell in get_column(table, 2).values()] == [False, True]
    assert "infinite NLL" in table.note


def test_row_better_than_best_mean_on_shared_seed_is_bold(write_run, build_tables):
    for method, seed, margin in [("vanilla", 0, 0.5), ("vanilla", 1, 6), ("vanilla", 2, 6), ("llla", 0, 1.5)]:
        write_run(method, seed, margin=margin, n=2000)
    vanilla, llla = get_column(build_tables()["test"], 2).values()
    assert vanilla.parts["mean"] > llla.parts["mean"]
    assert get_column(build_tables()["test_differences"], 1)["llla"].verdict == Verdict.BETTER
    assert llla.bold


def test_difference_below_display_precision_is_a_tie():
    tiny, visible = (Difference(mean, 1, 0.0, 1e-18) for mean in (1e-6, 1e-3))
    assert [
        PairedTestResult(difference, difference.p_value).is_significant for difference in (tiny, visible)
    ] == [
        False,
        True,
    ]


def test_notes_mention_single_seed_and_imported_weights(write_run, build_tables):
    for method in ("vanilla", "llla"):
        write_run(method, imported="public")
    assert "covers test sampling only" in build_tables()["test_differences"].note
    assert "seeds share one network" in build_tables()["test"].note


def test_equal_seeds_are_paired_first(write_run, build_tables, load_groups):
    for method, seed in [("vanilla", 0), ("vanilla", 1), ("llla", 1)]:
        write_run(method, seed)
    vanilla, llla = (entry.get_values(TEST_KEY, "nll") for entry in load_groups()[0].entries)
    actual = get_column(build_tables()["test_differences"], 2)["llla"]
    assert (actual.parts["difference"], actual.parts["pairs"]) == (llla[0] - vanilla[1], 1)
    assert actual.text.endswith("†")


def test_different_ood_images_are_not_compared(write_run, build_tables):
    write_run("vanilla")
    write_run("llla", other_images=1)
    assert get_column(build_tables()["ood_differences"], 1) == {"llla": BLANK}
    assert not any(cell.bold for cell in get_column(build_tables()["ood"], 2).values())
    assert "different images for ood/noise" in build_tables()["ood"].note


def test_partially_evaluated_split_shows_seed_count(write_run, build_tables):
    write_run("vanilla", 0)
    write_run("vanilla", 1, split_keys=[])
    assert get_column(build_tables()["ood"], 2)["vanilla"].text.endswith(" (1)")


def test_each_ood_set_has_a_table_of_confidence_and_auroc(write_run, load_groups):
    write_run(split_keys=[("ood/noise", None), ("ood/svhn", None)])
    [group] = load_groups()
    _, svhn = Leaderboard(group).build_ood_tables()
    values = dict(zip(*svhn.to_rows(), strict=True))
    for heading, metric in {"Confidence": "mmc", "AUROC": "auroc", "AUROC, entropy": "auroc/entropy"}.items():
        assert [values[f"svhn {heading} mean"]] == group.entries[0].get_values(("ood/svhn", None), metric)


def test_the_terminal_table_fits_120_columns(write_run, load_groups):
    split_keys = [(f"ood/a_long_name_{index}", None) for index in range(7)]
    for seed in range(2):
        write_run(
            "llla", seed, variant="method.prior_precision=val_ood method.link=mc", split_keys=split_keys
        )
    text = Leaderboard(load_groups()[0]).format_terminal()
    assert max(map(len, text.splitlines())) <= 120
    assert text.count("±") == 5 + 7
