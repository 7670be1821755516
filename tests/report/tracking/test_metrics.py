import re

from hypothesis import given
from hypothesis import strategies as st

from uq_bench.records.run import RunRecord
from uq_bench.report.tracking.metrics import get_epoch_metrics, get_summary_metrics, sanitize_keys


def test_valid_keys_are_unchanged_and_invalid_characters_are_replaced():
    expected = {
        "test/ece": "test/ece",
        "imagenet-c/fog_5/nll": "imagenet_c/fog_5/nll",
        "3d scans/nll": "_3d_scans/nll",
        "ood/猫/auroc": "ood/u732b/auroc",
    }
    assert sanitize_keys(expected) == {name: name for name in expected.values()}


def test_each_severity_has_a_distinct_key(write_run):
    run = RunRecord.read(write_run())
    run.results = [run.results[0]._replace(split="rotated", severity=value) for value in (15, -15, 1.5, 1e6)]
    assert list(sanitize_keys(get_summary_metrics(run)))[:4] == [
        f"rotated_{severity}/accuracy" for severity in ("15", "minus15", "1_5", "1e06")
    ]


@given(st.sets(st.text("aA1_-@ ./é猫", min_size=1, max_size=3).filter(lambda key: key[0] != "/")))
def test_sanitized_keys_are_valid_and_distinct_ignoring_case(keys):
    sanitized = sanitize_keys({key: key for key in keys})
    assert set(sanitized.values()) == keys
    assert len({name.lower() for name in sanitized}) == len(keys)
    assert all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_/]*", name) for name in sanitized)


def test_members_that_stopped_early_leave_the_mean(write_run):
    run = RunRecord.read(write_run())
    run.curves = [{"loss": [4.0]}, {"loss": [2.0, 1.0]}]
    assert list(get_epoch_metrics(run)) == [
        {"epoch": 1, "training/loss": 3},
        {"epoch": 2, "training/loss": 1},
    ]
