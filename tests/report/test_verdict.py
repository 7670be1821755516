import numpy as np
import pytest

from benchmarks.significance import Method, simulate_verdict_power, simulate_winner_rate
from uq_bench.records.run import CostRecord, RunRecord
from uq_bench.report.build import build_report
from uq_bench.report.verdict import Outcome, decide_verdicts


@pytest.fixture
def get_verdicts(load_groups):
    return lambda: {verdict.criterion.name: verdict for verdict in decide_verdicts(load_groups()[0])}


def create_costs(pass_count, seconds=1):
    return [
        CostRecord(key="a/0-code", stage="features", name="test", seconds=seconds, images=pass_count, bytes=8)
    ]


def replace_results(directory, values):
    run = RunRecord.read(directory)
    run.results = [row._replace(value=values.get(row.metric, row.value)) for row in run.results]
    run.write(directory)


def test_equal_methods_rarely_have_a_sole_winner():
    assert simulate_winner_rate([Method(seed_count=3, seed_sd=0.2)] * 3, 300) <= 0.065


def test_a_lead_of_five_standard_errors_wins_with_five_seeds():
    rate, effect_size = simulate_verdict_power(3, 100)
    assert effect_size == pytest.approx(5, rel=0.2)
    assert rate >= 0.8


def test_a_calibrator_wins_in_the_csv_and_the_terminal(tmp_path, write_run, read_csv):
    for seed in range(5):
        write_run(seed=seed, margin=1, split_keys=[])
        directory = write_run(seed=seed, margin=3, split_keys=[], variant="calibrator=vector")
        (directory / "predictor").mkdir()
    text = build_report([tmp_path / "runs"], tmp_path / "out")
    rows = read_csv(tmp_path / "out/tables/verdict.csv")
    assert list(rows[0])[:5] == ["dataset", "backbone", "criterion", "best", "tied"]
    assert [row["metric"] for row in rows] == ["accuracy", "nll", "aurc"]
    assert {(row["best"], row["tied"], row["outcome"]) for row in rows} == {
        ("vanilla calibrator=vector", "", "sole winner")
    }
    assert rows[0]["predict_command"] == f"uq-bench predict {tmp_path}/runs/001 IMAGES"
    assert rows[0]["predict_command"] in text.partition("The verdict")[2]


def test_the_cheapest_tied_row_is_recommended_by_passes_before_seconds(write_run, get_verdicts):
    for seed in range(5):
        write_run("ensemble", seed, margin=2.02, costs=create_costs(1000))
        write_run("llla", seed, costs=create_costs(200, seconds=9))
        write_run("weak", seed, margin=0.5, costs=create_costs(0))
    verdict = get_verdicts()["accuracy"]
    assert {row.label for row in (verdict.best, *verdict.tied)} == {"ensemble", "llla"}
    assert (verdict.outcome, verdict.cheapest.label, verdict.recommended.label) == (
        Outcome.TIE,
        "llla",
        "llla",
    )


@pytest.mark.parametrize(
    ("imported", "outcome", "tied_count"), [(None, Outcome.TOO_FEW_SEEDS, 1), ("public", Outcome.WINNER, 0)]
)
def test_one_seed_decides_only_without_training(imported, outcome, tied_count, write_run, get_verdicts):
    write_run("weak", margin=0.5, imported=imported)
    write_run("strong", margin=3, imported=imported)
    verdict = get_verdicts()["accuracy"]
    assert (verdict.outcome, len(verdict.tied), verdict.recommended.label) == (outcome, tied_count, "strong")


def test_two_variable_seeds_are_too_few(write_run, get_verdicts):
    for seed, margin in enumerate([2, 3]):
        write_run("weak", seed, margin=1)
        write_run("strong", seed, margin=margin)
    verdict = get_verdicts()["accuracy"]
    assert (verdict.outcome, verdict.cheapest.label, verdict.recommended.label) == (
        Outcome.TOO_FEW_SEEDS,
        "weak",
        "strong",
    )


def test_each_criterion_averages_its_own_splits(write_run, get_verdicts, load_groups):
    shifted, far = [("corrupted/fog", 1), ("rotated", 90)], [("ood/noise", None), ("ood/far_noise", None)]
    write_run(split_keys=[*shifted, ("scaled", 10), ("val", None), ("ood/farm", None), *far])
    verdicts, [entry] = get_verdicts(), load_groups()[0].entries
    assert [verdict.criterion.split_keys for verdict in verdicts.values()][3:] == [
        shifted,
        [("ood/farm", None)],
        far,
    ]
    assert verdicts["shift"].best.value == pytest.approx(
        np.mean([entry.get_values(key, "brier") for key in shifted])
    )
    assert verdicts["shift"].outcome is Outcome.UNCOMPARED


def test_a_row_competes_with_its_best_ood_score(write_run, get_verdicts):
    def add_perfect_score(name, _):
        return {"score-entropy": np.full(200, float(name != "test"))}

    write_run("vanilla", imported="public")
    replace_results(write_run("ddu", imported="public", add_columns=add_perfect_score), {"auroc/entropy": 1})
    verdict = get_verdicts()["far OOD"]
    assert (verdict.best.label, verdict.outcome) == ("ddu (entropy score)", Outcome.WINNER)


def test_rows_without_the_same_images_are_not_compared(write_run, get_verdicts):
    write_run("other", other_images=1)
    write_run("none", split_keys=[])
    write_run("vanilla")
    write_run("llla")
    assert [entry.label for entry in get_verdicts()["far OOD"].omitted] == ["other", "none"]


def test_calibration_uses_the_brier_score_if_an_nll_is_infinite(write_run, get_verdicts):
    write_run("vanilla")
    replace_results(write_run("hard"), {"nll": np.inf})
    assert get_verdicts()["calibration"].best.metric == "brier"


@pytest.mark.parametrize(("group_size", "outcome"), [(10, Outcome.WINNER), (200, Outcome.TIE)])
def test_the_groups_of_one_row_apply_to_both(group_size, outcome, write_run, get_verdicts):
    write_run("weak", margin=0.5, imported="public")
    write_run(
        "strong", margin=3, imported="public", add_columns=lambda *_: {"group": np.arange(200) // group_size}
    )
    assert get_verdicts()["accuracy"].outcome is outcome


def write_accuracies(write_run, method, accuracies, pass_count):
    """Write one run per accuracy. All methods make their errors on the last of 1,000 images."""
    for seed, accuracy in enumerate(accuracies):
        ranks = (np.arange(1000) >= round(1000 * accuracy)).astype(int)
        options = {"n": 1000, "split_keys": [], "costs": create_costs(pass_count)}
        directory = write_run(method, seed, add_columns=lambda *_, ranks=ranks: {"rank": ranks}, **options)
        replace_results(directory, {"accuracy": accuracy})


def test_a_noisy_row_with_a_much_worse_mean_is_not_recommended(write_run, get_verdicts):
    write_accuracies(write_run, "best", [0.95] * 5, 2000)
    write_accuracies(write_run, "noisy", [0.3, 0.6, 0.95, 0.97, 0.99], 1000)
    verdict = get_verdicts()["accuracy"]
    assert (verdict.outcome, verdict.recommended.label) == (Outcome.TIE, "best")
    assert [row.label for row in verdict.inconclusive] == ["noisy"] and not verdict.close


def test_a_row_behind_an_excluded_row_is_not_recommended(write_run, get_verdicts):
    write_accuracies(write_run, "best", [0.7] * 5, 2000)
    write_accuracies(write_run, "excluded", [0.688] * 5, 2000)
    write_accuracies(write_run, "noisy", [0.58, 0.63, 0.68, 0.73, 0.78], 1000)  # within the margin of 0.03
    verdict = get_verdicts()["accuracy"]
    assert ([row.label for row in verdict.tied], verdict.recommended.label) == (["noisy"], "best")


@pytest.mark.parametrize(("nll", "expected"), [(0.75, "cheap"), (0.77, "best"), (2.18, "best")])
def test_the_margin_of_a_loss_is_relative_to_the_best(nll, expected, write_run, get_verdicts):
    for method, mean, pass_count in [("best", 0.69, 2000), ("cheap", nll, 1000)]:
        losses = np.r_[20 * (mean - 0.69), np.zeros(19)] + 0.69  # one image causes the whole difference
        options = {"n": 20, "imported": "public", "costs": create_costs(pass_count), "split_keys": []}
        directory = write_run(method, add_columns=lambda *_, losses=losses: {"nll": losses}, **options)
        replace_results(directory, {"nll": mean})
    verdict = get_verdicts()["calibration"]
    assert (verdict.outcome, verdict.recommended.label) == (Outcome.TIE, expected)


@pytest.mark.usefixtures("no_rendering")
@pytest.mark.parametrize(("margin", "is_at_chance"), [(0, True), (3, False)])
def test_chance_accuracy_is_a_warning_in_every_format(margin, is_at_chance, tmp_path, write_run, read_csv):
    for method in ("vanilla", "llla"):
        write_run(method, n=20, margin=margin, split_keys=[])
    text = build_report([tmp_path / "runs"], tmp_path / "out").partition("The verdict")[2]
    warning = "Warning: accuracy on the 20 test images is not significantly above chance"
    assert (warning in text.splitlines()[1]) == is_at_chance
    assert (f'<p class="warning">{warning}' in (tmp_path / "out/index.html").read_text()) == is_at_chance
    assert bool(read_csv(tmp_path / "out/tables/verdict.csv")[0]["warning"]) == is_at_chance
