"""Benchmark verdicts, on synthetic timings."""

import math

import pytest

from benchmarks.comparison import Comparison, Round, measure_rounds
from benchmarks.rows import Row
from benchmarks.trial import Measurement
from benchmarks.workers import Side

OURS, PEER, FLOOR = Side("a.ours"), Side("a.peer", environment="peer"), Side("a.floor")


def create_measurement(answer=1.0, **parts):
    return Measurement({"cpu": parts, "wall": parts}, answer={"value": [0.0, answer]})


def create_row(**options):
    return Row("title", {}, OURS, [PEER], FLOOR, speedup=2, tolerances={"value": 0.1}, **options)


class RecordingWorkers:
    def __init__(self):
        self.order = []

    def measure(self, side, sizes, device):
        self.order.append(side)
        return create_measurement(all=len(self.order))

    def close(self, keep):
        self.kept = keep


def test_order_is_reversed_in_alternate_rounds():
    workers = RecordingWorkers()
    rounds = measure_rounds(create_row(), workers, {}, 2)
    assert workers.order == [OURS, PEER, FLOOR, FLOOR, PEER, OURS]
    assert Comparison(create_row(), rounds, "cpu").compute_speedups("cpu") == [2 / 1, 5 / 6]


def test_a_slow_peer_can_run_once():
    workers = RecordingWorkers()
    rounds = measure_rounds(create_row(peer_once=True), workers, {}, 3)
    assert workers.order.count(PEER) == 1
    assert [round_.get_peer_seconds("cpu") for round_ in rounds] == [2, 2, 2]


def test_fastest_peer_is_selected_per_section():
    assert (
        Round(
            create_measurement(), [create_measurement(a=1, b=20), create_measurement(a=10, b=2)], None
        ).get_peer_seconds("cpu")
        == 3
    )


@pytest.mark.parametrize(
    ("peer_seconds", "answer", "limits", "verdict"),
    [
        ([1, 4, 4], 1.05, {}, "met"),
        ([3, 3, 90], 1.0, {}, "MISSED"),
        ([4, 4, 4], 1.0, {"ours / floor": 1.5}, "MISSED"),
        ([4, 4, 4], 1.0, {"ours / floor": 2}, "met"),
        ([9, 9, 9], 1.2, {}, "ANSWERS DIFFER"),
        ([9, 9, 9], math.nan, {}, "ANSWERS DIFFER"),
    ],
)
def test_verdict_depends_on_median_speedup_and_outputs(peer_seconds, answer, limits, verdict):
    rounds = [
        Round(create_measurement(all=2), [create_measurement(answer, all=seconds)], create_measurement(all=1))
        for seconds in peer_seconds
    ]
    comparison = Comparison(create_row(limits=limits), rounds, "cpu")
    assert comparison.verdict == verdict
    assert any("target 2×" in line for line in comparison.format_lines())


@pytest.mark.parametrize(
    ("default_seconds", "tuned_seconds", "verdict"), [(4, 2.1, "met"), (3.9, 3, "MISSED"), (9, 1.9, "MISSED")]
)
def test_default_and_tuned_peers_have_separate_targets(default_seconds, tuned_seconds, verdict):
    row = Row("title", {}, OURS, [PEER, PEER], speedup=1, default_speedup=2)
    peers = [create_measurement(all=seconds) for seconds in (default_seconds, tuned_seconds)]
    comparison = Comparison(row, [Round(create_measurement(all=2), peers, None)], "cpu")
    assert comparison.verdict == verdict
    assert f"default / ours    {default_seconds / 2:.2f}×" in "\n".join(comparison.format_lines())
