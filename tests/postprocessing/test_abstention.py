import math
import re

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from torch import nn

import uq_bench
from uq_bench.postprocessing.abstention import compute_risk_bound, fit_ood_threshold, fit_rejection_threshold

QUANTILES = (np.arange(20_000) + 0.5) / 20_000
POPULATIONS = {
    # Log-odds in descending order, and each image's probability of an error.
    "accurate": (-QUANTILES, 0.5 * QUANTILES**4),
    "inaccurate": (-QUANTILES, 0.7 * QUANTILES**2),
    "tied": (-np.floor(30 * QUANTILES), 0.5 * QUANTILES**4),
    "confident_errors": (-QUANTILES, np.where(QUANTILES < 0.02, 0.5, 0.5 * QUANTILES**6)),
    "just_above_bound": (-QUANTILES, np.full_like(QUANTILES, 0.0501)),
}


def simulate_risk_control(name, count, repeat_count=1000):
    """Return the violation rate at `max_risk=0.05`, the mean coverage and the best threshold's coverage."""
    rng, (log_odds, error_probs) = np.random.default_rng(0), POPULATIONS[name]
    risks = np.append(0, error_probs.cumsum() / np.arange(1, len(log_odds) + 1))
    accepted_counts = []
    for _ in range(repeat_count):
        rows = rng.integers(len(log_odds), size=count)
        threshold = fit_rejection_threshold(log_odds[rows], rng.random(count) < error_probs[rows], 0.05, 0.05)
        accepted_counts.append(np.sum(log_odds > threshold.log_odds))
    best_count = np.flatnonzero(risks <= 0.05).max()
    return np.mean(risks[accepted_counts] > 0.05), *(
        np.array([np.mean(accepted_counts), best_count]) / len(log_odds)
    )


def create_identity_head():
    head = nn.Linear(3, 3, bias=False)
    nn.init.eye_(head.weight)
    return head


def create_loader(count, seed):
    """Create calibrated logits, with labels sampled from them."""
    generator = torch.Generator().manual_seed(seed)
    logits = 5 * torch.randn(count, 3, generator=generator)
    return [(logits, torch.multinomial(logits.softmax(1), 1, generator=generator)[:, 0])]


@given(st.integers(1, 500), st.floats(0, 1), st.floats(1e-4, 0.4))
def test_risk_bound_matches_exact_binomial_interval(count, error_rate, level):
    error_count = round(error_rate * count)
    expected = binomtest(error_count, count, alternative="less").proportion_ci(1 - level).high
    assert compute_risk_bound(np.array(error_count), np.array(count), level) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["accurate", "inaccurate", "tied", "confident_errors"])
def test_risk_bound_holds_with_most_of_the_best_coverage(name):
    violation_rate, coverage, best_coverage = simulate_risk_control(name, 5000)
    assert violation_rate <= 0.05 and coverage >= 0.8 * best_coverage


@pytest.mark.parametrize("count", [70, 1000])
def test_risk_bound_holds_when_every_threshold_violates_it(count):
    assert simulate_risk_control("just_above_bound", count, 200)[0] <= 0.05


def test_one_percent_risk_needs_299_images_without_errors():
    thresholds = [fit_rejection_threshold(np.arange(n), np.zeros(n), 0.01, 0.05).log_odds for n in (298, 299)]
    assert thresholds == [math.inf, -math.inf]


@given(st.lists(st.integers(0, 9), min_size=1, max_size=60), st.integers(1, 99))
def test_ood_threshold_is_equivalent_to_p_value(values, percent):
    scores = np.array(values)
    threshold = fit_ood_threshold(scores, percent / 100)
    for score in np.arange(-1, 11, 0.5):
        assert (score > threshold) == (100 * (1 + np.sum(scores >= score)) <= percent * (len(scores) + 1))


@pytest.mark.parametrize(("count", "expected"), [(19, 1 / 20), (50, 2 / 51), (5000, 250 / 5001)])
def test_mean_false_alarm_rate_matches_formula(count, expected):
    rng = np.random.default_rng(0)
    rates = [1 - fit_ood_threshold(rng.random(count), 0.05) for _ in range(1000)]
    assert abs(np.mean(rates) - expected) < 3 * np.std(rates) / math.sqrt(len(rates))


def test_decisions_survive_saving_and_match_metrics(tmp_path):
    head, test = create_identity_head(), create_loader(3000, 1)
    abstain = {"max_risk": 0.05, "ood_score": "energy", "false_alarm_rate": 0.1}
    options = {"calibration": create_loader(2000, 0), "scores": "energy", "abstain": abstain}
    fitted = uq_bench.fit("vanilla", head, **options)
    fitted.save(tmp_path)
    predictor, [(logits, labels)] = uq_bench.load(tmp_path, head), test
    prediction = predictor(logits)
    assert predictor.notes() == fitted.notes() and len(fitted.notes()) == 2
    risk = (logits.argmax(1) != labels)[~prediction.abstain].double().mean()
    expected = [risk, 1 - prediction.abstain.double().mean(), prediction.is_ood.double().mean()]
    assert risk < 0.05 and expected[1] > 0.6 and abs(expected[2] - 0.1) < 0.02

    splits = {"test": test, "ood": {"low": [logits / 100 - 50]}}
    for table in (
        uq_bench.evaluate(predictor, **splits),
        uq_bench.compare(["vanilla"], head, **splits, **options),
    ):
        values = table.set_index(["split", "metric"]).value
        names = ["selective_risk", "selective_coverage", "ood_flag_rate"]
        assert values["test"][names].tolist() == pytest.approx(np.array(expected))
        assert values["ood/low"][names[1:]].tolist() == [0, 1] and names[0] not in values["ood/low"]


def test_nan_input_is_never_accepted():
    abstain = {"max_risk": 0.5, "false_alarm_rate": 0.1}
    predictor = uq_bench.fit(
        "vanilla", create_identity_head(), calibration=create_loader(100, 0), abstain=abstain
    )
    nan = torch.tensor([math.nan])
    assert predictor.abstention(nan, {"entropy": nan}) == {"abstain": True, "is_ood": True}


def test_note_estimates_required_image_count(caplog):
    def fit_predictor(count, max_risk=0.02):
        calibration = create_loader(count, 0)
        return uq_bench.fit(
            "vanilla", create_identity_head(), calibration=calibration, abstain={"max_risk": max_risk}
        )

    logits, predictor = create_loader(100, 1)[0][0], fit_predictor(200)
    required_count = int(re.search(r"needs about (\d+) calibration images, not 200", predictor.notes()[0])[1])
    assert predictor(logits).abstain.all() and predictor(logits).is_ood is None
    assert "abstains on every image" in caplog.text
    assert required_count < 1000 and not fit_predictor(3 * required_count)(logits).abstain.all()


@pytest.mark.parametrize(
    ("abstain", "message"),
    [
        (0.05, "takes a dictionary"),
        ({"max_risk": 5}, "abstain.max_risk can't be 5"),
        ({"risk": 0.1}, "no setting abstain.risk"),
        ({"ood_score": "knn"}, "add an OOD score to scores.names"),
        ({"ood_score": "mutual_information"}, "Choose one of entropy,"),
    ],
)
def test_invalid_settings_raise(abstain, message):
    with pytest.raises(uq_bench.UserError, match=message):
        uq_bench.fit("vanilla", create_identity_head(), calibration=create_loader(50, 0), abstain=abstain)


def test_abstention_requires_calibration_loader():
    with pytest.raises(uq_bench.UserError, match="Pass calibration="):
        uq_bench.fit(
            "temperature", create_identity_head(), val=create_loader(50, 0), abstain={"max_risk": 0.1}
        )


@pytest.mark.usefixtures("no_figures")
def test_sweep_stores_decisions_for_every_split(cli):
    settings = (
        "method=temperature",
        "suite.rotations=[90]",
        "scores.names=[knn,energy]",
        "abstain.ood_score=knn",
    )
    [run] = cli(*settings, "abstain.max_risk=0.2")
    assert {("val", 68), ("calibration", 67)} < {(split.name, split.n) for split in run.learned_from}
    values = cli.read_results().set_index(["split", "metric"]).value
    with np.load(cli.output_directory / "validation_predictions.npz") as saved:
        threshold = np.sort(saved["calibration/score-knn"])[-3]  # ⌊0.05 · (67 + 1)⌋
    with np.load(cli.output_directory / "predictions.npz") as saved:
        for index, split in enumerate(run.splits):
            abstain, is_ood = saved[f"{index}/abstain"], saved[f"{index}/is_ood"]
            assert abstain.dtype == is_ood.dtype == bool
            assert np.array_equal(is_ood, saved[f"{index}/score-knn"] > threshold)
            assert values[split.name, "selective_coverage"] == pytest.approx(1 - abstain.mean())
            assert values[split.name, "ood_flag_rate"] == pytest.approx(is_ood.mean())
    assert values["test", "selective_risk"] < 0.2 < values["rotated", "selective_risk"]
    assert values["test", "ood_flag_rate"] < 0.15 and values["ood/noise", "ood_flag_rate"] > 0.5

    [rerun] = cli(*settings, "abstain.max_risk=0.01", "abstain.false_alarm_rate=0.01")
    assert [cost.name for cost in rerun.costs if not cost.reused] == ["temperature abstention"]
    assert re.search("needs 299 or more calibration images, not 67.*needs 99 or more", " ".join(rerun.notes))
    values = cli.read_results().set_index(["split", "metric"]).value["test"]
    assert values["selective_coverage"] == values["ood_flag_rate"] == 0 and np.isnan(values["selective_risk"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("abstain.ood_score=knn", "scores.names"),
        ("abstain.max_risk=0.1 dataset.val_size=0", "dataset.val_size"),
    ],
)
def test_invalid_sweep_stops_before_training(get_error_message, arguments, message):
    assert message in get_error_message(*arguments.split())


@pytest.mark.usefixtures("no_figures")
def test_a_sweep_warns_once_about_too_few_calibration_images(cli, capsys):
    runs = cli("-m", "method=vanilla,temperature", "abstain.max_risk=0.01", "suite.ood=[]")
    message = "needs 299 or more calibration images"
    assert "".join(capsys.readouterr()).count(message) == 1
    assert [message in " ".join(run.notes) for run in runs] == [True, True]
