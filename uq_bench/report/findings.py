"""The sentences that accompany the verdict, and the warning about chance-level accuracy."""

from collections.abc import Iterable, Iterator
from dataclasses import astuple
from typing import NamedTuple

import numpy as np

from uq_bench.evaluation.chance import CRITICAL_Z, Agreement, compute_agreement
from uq_bench.records.run import TEST_KEY
from uq_bench.report.groups import MethodResult
from uq_bench.report.statistics import TOLERANCE


class Finding(NamedTuple):
    text: str
    is_warning: bool = False


def is_at_chance_accuracy(entry: MethodResult) -> bool:
    """Return whether the test accuracy of `entry` is insignificantly or negligibly above chance."""
    if not np.ptp(entry.seed_runs[0].load_results(TEST_KEY)["label"]):
        return False  # on one class, any accuracy equals that of chance
    agreement = _average_agreements(entry)
    excess = agreement.accuracy - agreement.chance_accuracy
    return excess <= CRITICAL_Z * agreement.standard_error + TOLERANCE or agreement.is_near_chance


def describe_chance_accuracy(entries: Iterable[MethodResult]) -> Iterator[Finding]:
    """Yield one warning that names those of `entries` with chance-level accuracy, if there are any."""
    agreements = {entry: _average_agreements(entry) for entry in entries if is_at_chance_accuracy(entry)}
    if not agreements:
        return
    image_count = len(next(iter(agreements)).seed_runs[0].load_results(TEST_KEY)["label"])
    rows = ", ".join(
        f"{entry.label} ({agreement.accuracy:.2f}; chance gives {agreement.chance_accuracy:.2f})"
        for entry, agreement in agreements.items()
    )
    yield Finding(
        f"Warning: accuracy on the {image_count:,} test images is not significantly above chance for {rows}. "
        "Do not rely on these recommendations. Train for more epochs, or add images.",
        is_warning=True,
    )


def _average_agreements(entry: MethodResult) -> Agreement:
    """Average each field over seeds. They share their images, so they do not reduce the standard error."""
    tests = (run.load_results(TEST_KEY) for run in entry.seed_runs)
    fields = [astuple(compute_agreement(test["predicted"], test["label"])) for test in tests]
    return Agreement(*np.mean(fields, axis=0).tolist())
