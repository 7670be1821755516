"""Rejects a file whose columns may not be the classes that their headers suggest."""

import re
from collections.abc import Sequence

import numpy as np

from uq_bench.core.errors import UserError, format_truncated_list
from uq_bench.evaluation.checks import flag_invalid_rows
from uq_bench.evaluation.prediction_files.predictions import Predictions, SplitRows, iterate_chunks

BINARY_LOGIT_HEADER = re.compile(r"(logits?|score|output)([\W_\d].*)?", re.IGNORECASE)
MIN_INTEGER_ROW_COUNT = 5
MIN_RANKED_ROW_COUNT = 10
"""In fewer rows, the same class often ranks first by chance."""


def check_class_columns(predictions: Predictions, kind: str, splits: Sequence[SplitRows]) -> None:
    """Raise `UserError` if the value columns may be top-k scores or may include a non-class column."""
    if predictions.values.shape[1] == 1:
        _check_not_top_score(predictions, kind)
        return
    if predictions.may_be_ranked:
        _check_not_ranked(predictions, kind)
    if kind == "logits" and predictions.may_have_other_columns:  # probabilities were checked by their sum
        _check_not_binary_logit(predictions.headers)
        _check_all_classes_labelled(predictions, splits)


def _check_not_top_score(predictions: Predictions, kind: str) -> None:
    threshold = 0 if kind == "logits" else 0.5
    if len(predictions.values) >= MIN_RANKED_ROW_COUNT and predictions.values.min() >= threshold:
        raise UserError(
            f"Its only column of {kind} is never below {threshold}, so it may hold the score of the "
            "predicted class. Give a column for each class. If it is that of class 1, add --trust-header."
        )


def _check_not_ranked(predictions: Predictions, kind: str) -> None:
    values = predictions.values
    if (
        len(values) >= MIN_RANKED_ROW_COUNT
        and predictions.map_rows(lambda chunk: (chunk[:, :-1] >= chunk[:, 1:]).all(1), kind).all()
        and (values.min(0) != values.max(0)).any()  # a constant predictor may list its classes by frequency
    ):
        raise UserError(
            f"Every row is in descending order, so the columns {format_truncated_list(predictions.headers)} "
            "may be ranks and not classes. Run timm's inference.py with --topk 0. If they are classes, add "
            "--trust-header."
        )


def _check_not_binary_logit(headers: Sequence[str]) -> None:
    """Reject headers such as `logit, age`, where the labels 0 and 1 would refer to both columns."""
    others = [name for name in headers if not BINARY_LOGIT_HEADER.fullmatch(name)]
    if len(headers) == 2 and len(others) == 1:
        raise UserError(
            f"Of the columns {format_truncated_list(headers)}, {others[0]!r} may not be a class. "
            f"Add --ignore {others[0]!r}, or --trust-header if it is one."
        )


def check_no_integer_column(predictions: Predictions, kind: str) -> None:
    """Detect a column of counts or of predicted classes among logits."""
    if kind != "logits":
        return
    values = predictions.values
    is_integer = np.ones(values.shape[1], bool)
    for chunk in iterate_chunks(values):
        is_integer &= (values[chunk] == np.floor(values[chunk])).all(0)
    is_count = is_integer & (values.min(0) >= 0) & (values.min(0) != values.max(0))
    if is_count.any() and not is_integer.all() and len(values) >= MIN_INTEGER_ROW_COUNT:
        name = predictions.headers[is_count.argmax()]
        raise UserError(f"The column {name!r} holds whole numbers, unlike logits. Add --ignore {name!r}.")


def _check_all_classes_labelled(predictions: Predictions, splits: Sequence[SplitRows]) -> None:
    """Reject a column that no label refers to, unless the rows are normalized log-probabilities."""
    labels = np.concatenate([split.labels for split in splits if split.labels is not None])
    unlabelled = np.setdiff1d(np.arange(predictions.values.shape[1]), labels)
    if not unlabelled.size:
        return
    with np.errstate(over="ignore"):
        if not predictions.map_rows(lambda chunk: flag_invalid_rows(np.exp(chunk)), "logits").any():
            return
    headers = predictions.headers
    names = [repr(headers[int(index)]) for index in unlabelled]
    raise UserError(
        f"No label refers to {format_truncated_list(names, 12)}, so "
        f"one of the columns {format_truncated_list(headers, 12)} may not be a class. Name each such column "
        "with --ignore COLUMN. If all are classes, add --trust-header."
    )
