"""Reads predictions from CSV, one row at a time, so that only the numbers are held in memory."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, count, islice, repeat
from operator import itemgetter
from pathlib import Path

import numpy as np

from uq_bench.core.errors import UserError, format_truncated_list
from uq_bench.core.tables import Row, open_csv
from uq_bench.evaluation.prediction_files.classes import Classes, is_integer, normalize_integer
from uq_bench.evaluation.prediction_files.columns import LABEL_HEADERS, detect_layout
from uq_bench.evaluation.prediction_files.predictions import TEST, Predictions, iterate_chunks

SAMPLE_ROW_COUNT = 100


def read_table(path: Path, ignore: Sequence[str], kind: str | None) -> Predictions:
    message = "It has no header with a column named 'label', beside one column for each class."
    with open_csv(path, _is_header, message) as (header, rows):
        return _parse_table(header, rows, ignore, kind)


def _is_header(cells: list[str]) -> bool:
    return len(cells) > 1 and any(name.lower() in LABEL_HEADERS for name in cells)


def _parse_table(
    header: list[str], rows: Iterator[Row], ignore: Sequence[str], kind: str | None
) -> Predictions:
    sample = list(islice(rows, SAMPLE_ROW_COUNT))
    layout = detect_layout(header, [row.cells for row in sample], ignore, kind)
    split_columns = [] if layout.split_column is None else [layout.split_column]
    texts: dict[int, list[str]] = {
        index: [] for index in (*layout.label_columns, *split_columns, *layout.image_name_columns)
    }
    parser = NumberParser(header, layout.value_columns)
    get_ranked_classes = _create_getter(layout.ranked_class_columns)
    class_codes: dict[str, int] = defaultdict(count().__next__)
    numbers, ranked_codes, lines = array("d"), array("i"), array("q")
    for row in chain(sample, rows):
        lines.append(row.line)
        numbers.frombytes(parser.parse_row(row).tobytes())
        ranked_codes.extend(map(class_codes.__getitem__, get_ranked_classes(row.cells)))
        for index, column in texts.items():
            column.append(row.cells[index].strip())

    values = np.frombuffer(numbers).reshape(len(lines), -1)
    classes = layout.classes
    if ranked_codes:
        codes = np.frombuffer(ranked_codes, np.intc).reshape(values.shape)
        classes = _restore_class_order(values, codes, list(class_codes), lines)
    _check_label_columns({header[index]: texts[index] for index in layout.label_columns})
    return Predictions(
        values=values,
        kind=layout.kind,
        classes=classes,
        labels=texts[layout.label_columns[0]],
        splits=texts[split_columns[0]] if split_columns else [TEST] * len(lines),
        image_name_columns=[texts[index] for index in layout.image_name_columns],
        locate_row=lambda row: f"Line {lines[row]}",
        headers=[header[index] for index in layout.value_columns],
        may_have_other_columns=not layout.has_uniform_headers,
        may_be_ranked=layout.may_be_ranked and not ranked_codes,
    )


class NumberParser:
    """Parses the cells in `columns`. All rows must use the same decimal mark."""

    def __init__(self, header: Sequence[str], columns: Sequence[int]) -> None:
        self.headers = [header[index] for index in columns]
        self.get_cells = _create_getter(columns)
        self.first_lines: dict[str, int] = {}
        """The first line that uses each decimal mark."""

    def parse_row(self, row: Row) -> np.ndarray:
        cells = self.get_cells(row.cells)
        try:
            values = np.array(cells, np.float64)
        except ValueError:
            values = np.array(list(map(self._parse_cell, cells, self.headers, repeat(row.line))))
        text = "".join(cells)
        self.first_lines = {mark: row.line for mark in ".," if mark in text} | self.first_lines
        if len(self.first_lines) > 1:
            raise UserError(
                f"Line {self.first_lines[',']} has a number with a comma, and line {self.first_lines['.']} "
                "one with a point. Use one decimal mark throughout, and no thousands separator."
            )
        return values

    @staticmethod
    def _parse_cell(cell: str, header: str, line: int) -> float:
        text = cell.strip().replace(",", ".").replace("−", "-")
        try:
            return float(text[:-1]) / 100 if text.endswith("%") else float(text or "nan")
        except ValueError:
            advice = (
                "Use one decimal mark throughout, and no thousands separator."
                if text.count(".") > 1 and text.replace(".", "").lstrip("-").isdecimal()
                else f"Correct it, or if it is not a class column, add --ignore '{header}'."
            )
            raise UserError(
                f"Line {line}: {cell.strip()[:80]!r} under '{header}' is not a number. {advice}"
            ) from None


def _create_getter(columns: Sequence[int]) -> Callable[[list[str]], Sequence[str]]:
    """Return a getter that always returns a sequence, which `itemgetter` does not for one column."""
    return itemgetter(*columns) if len(columns) > 1 else lambda cells: [cells[index] for index in columns]


def _restore_class_order(
    values: np.ndarray, codes: np.ndarray, code_names: list[str], lines: Sequence[int]
) -> Classes:
    """Reorder each row of `values` in place. `code_names[codes[i, k]]` is the class of `values[i, k]`."""
    code_names = [normalize_integer(name.strip()) for name in code_names]
    names = sorted(set(code_names), key=int if all(map(is_integer, code_names)) else None)
    if len(names) > values.shape[1]:
        raise UserError(
            f"Each row has only the top {values.shape[1]} of at least {len(names)} classes, and the metrics "
            "need all of them. Run timm's inference.py with --topk 0."
        )
    indices = {name: index for index, name in enumerate(names)}
    class_indices = np.array([indices[name] for name in code_names])
    for chunk in iterate_chunks(values):
        destinations = class_indices[codes[chunk]]
        is_invalid = (np.sort(destinations, axis=1) != np.arange(values.shape[1])).any(1)
        if is_invalid.any():
            raise UserError(
                f"Line {lines[chunk.start + is_invalid.argmax()]}: the ranked columns must name each of the "
                f"classes {format_truncated_list(names)} once. Run timm's inference.py with --topk 0."
            )
        np.put_along_axis(values[chunk], destinations, values[chunk].copy(), axis=1)
    return Classes(names, accepts_indices=False)


def _check_label_columns(columns: dict[str, list[str]]) -> None:
    """Require the label `columns` to map one to one. Otherwise one may hold predicted classes."""
    (first_name, labels), *others = columns.items()
    for name, column in others:
        if not len(set(zip(labels, column, strict=True))) == len(set(labels)) == len(set(column)):
            raise UserError(
                f"The columns '{first_name}' and '{name}' disagree, and either may hold the true labels. "
                "Name the other with --ignore."
            )
