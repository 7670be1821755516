"""The format-independent content of a prediction file, and its row-level validation."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from uq_bench.core.errors import UserError, format_truncated_list
from uq_bench.evaluation.checks import SUM_TOLERANCE, flag_invalid_rows
from uq_bench.evaluation.prediction_files.classes import AMBIGUOUS_LABEL, Classes, fold_case
from uq_bench.records.splits import OOD_FAMILY, SplitKind, format_ood_name, get_split_kind

TEST = "test"
NO_LABEL = ("", "nan", "na", "<na>", "none", "null", "-1")
CHUNK_VALUE_COUNT = 2**17


class SplitRows(NamedTuple):
    name: str
    rows: np.ndarray
    labels: np.ndarray | None
    """None for an OOD split."""


@dataclass
class Predictions:
    values: np.ndarray
    """Rows × classes, in the file's dtype. A single column is for the second of two classes."""
    kind: str | None
    """`logits` or `probs`, if the file specifies it."""
    classes: Classes
    labels: Sequence[str]
    splits: Sequence[str]
    image_name_columns: Sequence[Sequence[str]]
    """Columns that may identify the images, in order of preference."""
    locate_row: Callable[[int], str]
    """Describes a row index for an error message."""
    headers: Sequence[str]
    """The names that the file gives the columns of `values`."""
    may_have_other_columns: bool
    """Whether the format and the headers allow that a column of `values` is not a class."""
    may_be_ranked: bool
    """Whether they allow that column k holds the k-th largest value of its row."""

    def resolve_kind(self, stated: str | None) -> str:
        """Return `logits` or `probs`, from the command-line flag `stated` or from the file."""
        if not (kind := stated or self.kind):
            raise UserError("The value type is not specified. Add --logits or --probs.")
        if self.kind not in (None, kind):
            raise UserError(f"It calls its numbers {self.kind}, but the command has --{kind}.")
        return kind

    def get_values(self, rows: np.ndarray | slice, kind: str) -> np.ndarray:
        """Return `rows` in float64, with a column for each class."""
        values = self.values[rows].astype(np.float64)
        if values.shape[1] > 1:
            return values
        return np.hstack([np.zeros_like(values) if kind == "logits" else 1 - values, values])

    def compute_log_probs(self, rows: np.ndarray, kind: str) -> np.ndarray:
        """Return the log-probabilities of `rows`, up to a constant in each row."""
        values = self.get_values(rows, kind)
        with np.errstate(divide="ignore"):
            return values if kind == "logits" else np.log(values)

    def map_rows(self, function: Callable[[np.ndarray], np.ndarray], kind: str) -> np.ndarray:
        """Apply `function` to chunks of rows, so that its temporary arrays stay small."""
        return np.concatenate([function(self.get_values(rows, kind)) for rows in iterate_chunks(self.values)])

    def check_values(self, kind: str) -> None:
        """Raise `UserError` unless `values` are valid logits or probabilities, according to `kind`."""
        self._reject_rows(np.isnan(self.values.max(1)), "a value is missing or NaN")
        is_invalid = self.map_rows(flag_invalid_rows, kind)
        if kind == "logits":
            maxima = self.map_rows(lambda values: values.max(1), kind)
            self._reject_rows(~np.isfinite(maxima), "the largest logit is infinite")
            if not is_invalid.any():
                raise UserError("Every row is positive and sums to 1, as probabilities do. Use --probs.")
            return
        [values] = self.get_values(is_invalid.argmax(keepdims=True), kind)
        self._reject_rows(
            is_invalid,
            f"probabilities must be 0 or more and sum to within {SUM_TOLERANCE} of 1, but these sum to "
            f"{values.sum():.4g} and the minimum is {values.min():.4g}. The columns read as classes are "
            f"{format_truncated_list(self.headers, 12)}. For logits, use --logits; for a non-class column, "
            "--ignore",
        )

    def iterate_splits(self) -> Iterator[SplitRows]:
        """Validate the split names and labels, and yield the rows of each split, the test split first."""
        splits = np.array([_normalize_split_name(name) for name in self.splits])
        self._reject_rows(splits == "", "the split is missing")
        spellings: dict[str, str] = {}
        for name in dict.fromkeys(splits.tolist()):
            first = spellings.setdefault(fold_case(name).strip(" ."), name)
            self._reject_rows(
                (splits == name) & (first != name),
                f"the split {name!r} looks like {first!r}. Use one spelling",
            )
        if TEST not in splits:
            raise UserError(
                f"No row has the split '{TEST}'. There are: {format_truncated_list(dict.fromkeys(splits))}."
            )
        ood_names = [name for name in spellings.values() if get_split_kind(name) is SplitKind.OOD]
        labelled, labels = ~np.isin(splits, ood_names), self.classes.encode_labels(self.labels)
        is_ambiguous = labelled & (labels == AMBIGUOUS_LABEL)
        self._reject_rows(
            is_ambiguous,
            f"the label {self.labels[int(is_ambiguous.argmax())]!r} names more than one class. Use indices",
        )
        is_unknown = labelled & (labels < 0)
        label = self.labels[int(is_unknown.argmax())]
        self._reject_rows(
            is_unknown,
            f"the label {label!r} is not one of the classes, which are "
            f"{format_truncated_list(self.classes.names, 12)}"
            + (". Rows with no class need a split such as ood/svhn" if label.lower() in NO_LABEL else ""),
        )
        for name in dict.fromkeys([TEST, *splits.tolist()]):
            rows = np.flatnonzero(splits == name)
            yield SplitRows(name, rows, labels[rows] if labelled[rows[0]] else None)

    def _reject_rows(self, is_invalid: np.ndarray, cause: str) -> None:
        if is_invalid.any():
            others = f" ({is_invalid.sum() - 1} more rows have this error.)" if is_invalid.sum() > 1 else ""
            raise UserError(f"{self.locate_row(int(is_invalid.argmax()))}: {cause}.{others}")


def iterate_chunks(values: np.ndarray, row_count: int | None = None) -> Iterator[slice]:
    """Yield slices of about `CHUNK_VALUE_COUNT` values over `row_count` rows, by default all of `values`."""
    step = max(1, CHUNK_VALUE_COUNT // values.shape[1])
    return (slice(start, start + step) for start in range(0, row_count or len(values), step))


def _normalize_split_name(name: str) -> str:
    """Normalize the case of `test` and of the `ood` prefix. A bare `ood` becomes `ood/ood`."""
    kind, _, rest = name.partition("/")
    if kind.lower() == OOD_FAMILY:
        return format_ood_name(rest or OOD_FAMILY)
    return TEST if name.lower() == TEST else name
