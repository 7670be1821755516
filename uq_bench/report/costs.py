"""The standalone cost of a method: the measured cost of every store entry it used, cached or not."""

from typing import NamedTuple

import numpy as np

from uq_bench.records.run import RunRecord
from uq_bench.report.groups import ComparisonGroup, MethodResult
from uq_bench.report.tables import METHOD, Cell, Heading, NumberCell, Table


class CostSummary(NamedTuple):
    training_seconds: float
    training_passes: float
    fitting_seconds: float
    fitting_passes: float
    prediction_ms_per_image: float
    prediction_passes_per_image: float
    storage_mb: float


HEADINGS = [
    *(Heading(stage, unit) for stage in ("Training", "Fitting") for unit in ("Seconds", "Passes")),
    Heading("Prediction, per image", "ms"),
    Heading("Prediction, per image", "Passes"),
    Heading("Storage", "MB"),
]


def summarize_costs(run: RunRecord) -> CostSummary:
    """Sum `run.costs` by phase. They are in order of use, so fitting ends at the last `predictor` entry."""
    fit_end = max((index + 1 for index, cost in enumerate(run.costs) if cost.stage == "predictor"), default=0)
    training = [cost for cost in run.costs if cost.stage == "network"]
    fitting = [cost for cost in run.costs[:fit_end] if cost.stage != "network"]
    test = [cost for cost in run.costs[fit_end:] if cost.name == "test"]
    return CostSummary(
        sum(cost.seconds for cost in training),
        sum(cost.images for cost in training),
        sum(cost.seconds for cost in fitting),
        sum(cost.images for cost in fitting),
        1000 * sum(cost.seconds for cost in test) / run.splits[0].n,
        sum(cost.images for cost in test) / run.splits[0].n,
        (run.weight_bytes + sum(cost.bytes for cost in fitting if cost.stage == "predictor")) / 1e6,
    )


def average_costs(entry: MethodResult) -> CostSummary:
    return CostSummary(
        *np.mean([summarize_costs(finished.record) for finished in entry.seed_runs], axis=0).tolist()
    )


def build_cost_table(group: ComparisonGroup) -> Table:
    rows: list[list[Cell]] = [
        [entry.label, *map(_format_cost, average_costs(entry))] for entry in group.entries
    ]
    devices = {
        finished.record.environment.get("device", "?")
        for entry in group.entries
        for finished in entry.seed_runs
    }
    note = (
        "Standalone cost of each method, as a mean over seeds: a cached result counts at the cost measured "
        "when it was computed. A pass is one image through a backbone. Storage is the weights and the fitted "
        f"state. Run on: {'; '.join(sorted(devices))}."
    )
    return Table("cost", "Cost", [METHOD, *HEADINGS], rows, note)


def _format_cost(value: float) -> NumberCell:
    rounded = np.format_float_positional(round(value, 4), precision=3, fractional=False, trim="-")
    return NumberCell(f"{value:,.0f}" if value >= 100 else rounded, {"": value})
