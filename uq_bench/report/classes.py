"""Per-class results on the test split: recall, precision, conformal coverage and confusions."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from uq_bench.evaluation.per_sample import COVERAGE, compute_confidence
from uq_bench.records.run import TEST_KEY
from uq_bench.report.findings import Finding
from uq_bench.report.groups import ComparisonGroup, MethodResult
from uq_bench.report.statistics import compute_effective_count, compute_wilson_interval
from uq_bench.report.tables import (
    BLANK,
    METHOD,
    Cell,
    Heading,
    NumberCell,
    Table,
    format_count,
    format_number,
    format_rate,
    format_summary,
)

MAX_PAGE_CLASSES = 20
RARE_FRACTION = 0.5
"""A class is rare if it has less than this fraction of the mean number of test images per class."""
LOW_RECALL_FRACTION = 0.8
"""A recall below this fraction of the accuracy is a warning."""


class ClassResults:
    """The rates of `entry`, each of shape (class count,), with seeds pooled. An undefined rate is NaN."""

    def __init__(self, entry: MethodResult, groups: np.ndarray | None = None) -> None:
        self.entry, self.groups, self.names = entry, groups, entry.seed_runs[0].record.classes
        self.tests = [run.load_results(TEST_KEY) for run in entry.seed_runs]
        self.labels, self.predicted = self._pool_column("label"), self._pool_column("predicted")
        self.support = np.bincount(self.tests[0]["label"], minlength=len(self.names))
        is_correct = self._pool_column("rank") == 0
        self.accuracy = float(is_correct.mean())
        self.recall = self._average_by_class(self.labels, is_correct)
        self.precision = self._average_by_class(self.predicted, is_correct)
        self.confidence = self._average_by_class(
            self.labels, np.concatenate([compute_confidence(test) for test in self.tests])
        )

    @cached_property
    def coverage(self) -> dict[str, np.ndarray]:
        """The coverage of each conformal rule that every seed has."""
        metrics = self.entry.seed_runs[0].values[TEST_KEY]
        rules = [name.removeprefix("coverage/") for name in metrics if name.startswith("coverage/")]
        return {
            rule: self._average_by_class(self.labels, self._pool_column(COVERAGE + rule))
            for rule in rules
            if all(COVERAGE + rule in test for test in self.tests)
        }

    @cached_property
    def order(self) -> np.ndarray:
        """The class indices by ascending recall. Classes without test images are last."""
        return np.argsort(self.recall, kind="stable")

    def count_confusions(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the label, prediction and mean image count of each nonzero cell of the confusion matrix."""
        cells, counts = np.unique(
            self.labels * np.int64(len(self.names)) + self.predicted, return_counts=True
        )
        return cells // len(self.names), cells % len(self.names), counts / len(self.tests)

    def compute_interval(self, rates: np.ndarray, index: int, column: str = "label") -> tuple[float, float]:
        """Return Wilson's interval for `rates[index]`, a rate among the images whose `column` is `index`.

        Seeds share their images, so they add no samples. A group of images counts as one sample.
        """
        masks = [mask for test in self.tests if (mask := test[column] == index).any()]
        counts = [
            float(mask.sum()) if self.groups is None else compute_effective_count(self.groups[mask])
            for mask in masks
        ]
        return compute_wilson_interval(rates[index], float(np.mean(counts)))

    def format_interval(self, rates: np.ndarray | None, index: int, column: str = "label") -> NumberCell:
        if rates is None or np.isnan(rates[index]):
            return BLANK
        values = (float(rates[index]), *self.compute_interval(rates, index, column))
        parts = dict(zip(("", "low", "high"), values, strict=True))
        return NumberCell("{} [{}, {}]".format(*map(format_number, values)), parts)

    def _pool_column(self, name: str) -> np.ndarray:
        return np.concatenate([test[name] for test in self.tests])

    def _average_by_class(self, indices: np.ndarray, values: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return np.bincount(indices, values, len(self.names)) / np.bincount(indices, None, len(self.names))


def build_class_tables(group: ComparisonGroup, featured: MethodResult) -> tuple[list[Table], Table]:
    """Return the tables of per-class rates, and the confusion matrix of `featured` as a list of cells."""
    comparison = [_build_weakest_table(group)] if len(group.entries) > 1 else []
    return [*comparison, build_per_class_table(group, featured)], _build_confusion_table(featured)


def build_per_class_table(group: ComparisonGroup, featured: MethodResult) -> Table:
    """Tabulate every class of every row, `featured` first. The page shows only its weakest classes."""
    entries = sorted(group.entries, key=lambda entry: entry is not featured)
    all_results = [_load_results(group, entry) for entry in entries]
    rules = sorted({rule for results in all_results for rule in results.coverage})
    rows: list[list[Cell]] = [
        [
            results.names[index],
            format_count(int(results.support[index])),
            results.format_interval(results.recall, index),
            results.format_interval(results.precision, index, "predicted"),
            *(results.format_interval(results.coverage.get(rule), index) for rule in rules),
            format_rate(results.confidence[index]),
            results.entry.label,
        ]
        for results in all_results
        for index in results.order
    ]
    names = ["Class", "Images", "Recall", "Precision", *(f"Coverage, {rule}" for rule in rules)]
    page_row_count = min(len(all_results[0].names), MAX_PAGE_CLASSES)
    note = "Test images, lowest recall first. Means over seeds, with Wilson's 95% intervals over images."
    if page_row_count < len(rows):
        note += f" The page shows {page_row_count} of the {len(rows):,} rows of this table."
    headings = [Heading("", name) for name in (*names, "Confidence", "Method")]
    return Table("classes", "Per class", headings, rows, note, page_row_count)


def describe_weakest_classes(group: ComparisonGroup, entry: MethodResult) -> Iterator[Finding]:
    """Yield a sentence each for the class of lowest recall, of lowest coverage, and the rarest one.

    It is a warning if the recall is low, or if the interval of a coverage is below `conformal.coverage`.
    """
    results, reasons = _load_results(group, entry), dict[int, list[str]]()
    reasons[int(results.order[0])] = ["lowest recall"]
    rarest = int(np.where(results.support > 0, results.support, np.inf).argmin())
    if results.support[rarest] < RARE_FRACTION * results.support.mean():
        reasons.setdefault(rarest, []).append("rarest")
    if results.coverage:
        lowest = int(np.nanargmin(np.min(list(results.coverage.values()), axis=0)))
        reasons.setdefault(lowest, []).append("lowest coverage")
    target = (entry.seed_runs[0].record.config.get("conformal") or {}).get("coverage")
    for index, labels in reasons.items():
        low, high = results.compute_interval(results.recall, index)
        text = (
            f"Class {results.names[index]} ({', '.join(labels)}; {results.support[index]:,} of "
            f"{results.support.sum():,} test images): {entry.label} has recall {results.recall[index]:.2f} "
            f"[{low:.2f}, {high:.2f}]"
        )
        if coverages := [f"{rates[index]:.2f} ({rule})" for rule, rates in results.coverage.items()]:
            text += f" and conformal coverage {', '.join(coverages)}"
            text += f", against a target of {target:g}" if target else ""
        is_undercovered = any(
            results.compute_interval(rates, index)[1] < (target or 0) for rates in results.coverage.values()
        )
        has_low_recall = bool(results.recall[index] < LOW_RECALL_FRACTION * results.accuracy)
        yield Finding(f"{text}.", is_warning=has_low_recall or is_undercovered)
    if absent_count := int((results.support == 0).sum()):
        yield Finding(
            f"Classes without a test image, and so without a recall: {absent_count:,}.", is_warning=True
        )


def _load_results(group: ComparisonGroup, entry: MethodResult) -> ClassResults:
    return ClassResults(entry, group.load_image_groups(entry.seed_runs[0], TEST_KEY))


def _build_weakest_table(group: ComparisonGroup) -> Table:
    all_results = [ClassResults(entry) for entry in group.entries]
    rules = sorted({rule for results in all_results for rule in results.coverage})

    def format_lowest(results: ClassResults, rates: np.ndarray | None) -> list[Cell]:
        if rates is None:
            return ["", BLANK]
        return [results.names[np.nanargmin(rates)], format_rate(np.nanmin(rates))]

    rows: list[list[Cell]] = [
        [
            results.entry.label,
            format_summary(
                results.entry.get_values(TEST_KEY, "balanced_accuracy") or [np.nanmean(results.recall)]
            ),
            *format_lowest(results, results.recall),
            *(cell for rule in rules for cell in format_lowest(results, results.coverage.get(rule))),
        ]
        for results in all_results
    ]
    titles = ["Lowest recall", *(f"Lowest coverage, {rule}" for rule in rules)]
    headings = [Heading(title, name) for title in titles for name in ("Class", "Value ↑")]
    note = "Means over seeds, on the test set. Balanced accuracy is the mean recall. Not tested."
    return Table(
        "weakest_classes",
        "Weakest class",
        [METHOD, Heading("", "Balanced accuracy ↑"), *headings],
        rows,
        note,
    )


def _build_confusion_table(entry: MethodResult) -> Table:
    results = ClassResults(entry)
    labels, predicted, counts = results.count_confusions()
    fractions = counts / results.support[labels]
    rows: list[list[Cell]] = [
        [
            results.names[labels[index]],
            results.names[predicted[index]],
            NumberCell(f"{counts[index]:,.1f}", {"": float(counts[index])}),
            format_rate(fractions[index]),
        ]
        for index in np.lexsort((-fractions, labels == predicted))
    ]
    headings = [Heading("", name) for name in ("Label", "Predicted", "Images", "Fraction of the label")]
    note = "The nonzero cells of the confusion matrix, as means over seeds, largest errors first."
    if len(rows) > MAX_PAGE_CLASSES:
        note += f" The page shows {MAX_PAGE_CLASSES} of {len(rows):,}."
    return Table("confusions", f"Confusions: {entry.label}", headings, rows, note, MAX_PAGE_CLASSES)
