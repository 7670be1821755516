"""Reads CSV files as spreadsheets save them, one row at a time."""

import csv
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

from uq_bench.core.errors import UserError

DELIMITERS = ",;\t|"
MAX_TITLE_ROWS = 20


class Row(NamedTuple):
    line: int
    cells: list[str]


Table = tuple[list[str], Iterator[Row]]
"""The header, and the rows that are not blank."""


@contextmanager
def open_csv(path: Path, is_header: Callable[[list[str]], bool], no_header_message: str) -> Iterator[Table]:
    """Open `path` at the first line and delimiter whose cells satisfy `is_header`.

    The messages of the `UserError`s do not name `path`, which the caller adds.
    """
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield _find_table(file, is_header, no_header_message)
    except UnicodeDecodeError:
        raise UserError("It is not UTF-8 text. In Excel, save it as 'CSV UTF-8'.") from None
    except csv.Error as error:
        raise UserError(f"It is not a CSV file: {error}.") from None


def _find_table(file: TextIO, is_header: Callable[[list[str]], bool], no_header_message: str) -> Table:
    for line_number, line in enumerate(islice(file, MAX_TITLE_ROWS), start=1):
        for delimiter in DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if is_header(header := [cell.strip() for cell in cells]):
                return header, _iterate_body(file, delimiter, line_number, len(header))
    raise UserError(no_header_message)


def _iterate_body(file: TextIO, delimiter: str, header_line: int, column_count: int) -> Iterator[Row]:
    reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        line = header_line + reader.line_num
        if any(map(str.strip, cells[column_count:])):
            raise UserError(f"Line {line} has {len(cells)} cells, but the header has {column_count}.")
        if any(map(str.strip, cells)):
            cells += [""] * (column_count - len(cells))
            yield Row(line, cells)
