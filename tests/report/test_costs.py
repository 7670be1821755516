import pytest

from uq_bench.records.run import CostRecord, RunRecord
from uq_bench.report.costs import CostSummary, summarize_costs


def test_cost_includes_cached_entries_and_only_test_split_predictions(write_run):
    rows = [
        ("network", "first", 100, 5000, 9),
        ("network", "second", 110, 5000, 9),
        ("features", "val", 2, 100, 9),
        ("predictor", "temperature", 1, 0, 500_000),
        ("features", "test", 3, 400, 9),
        ("predictions", "test", 1, 0, 9),
        ("features", "ood/noise", 50, 4000, 9),
    ]
    costs = [
        CostRecord(key="", reused=True, **dict(zip(list(CostRecord.model_fields)[1:], row, strict=False)))
        for row in rows
    ]
    run = RunRecord.read(write_run(costs=costs, weight_bytes=2_000_000, n=200))
    assert summarize_costs(run) == pytest.approx(CostSummary(210, 10_000, 3, 100, 20, 2, 2.5))
