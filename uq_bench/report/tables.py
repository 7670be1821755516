"""Tables and their export to CSV, Markdown, LaTeX and terminal text, with escaping for each format."""

import csv
import io
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import groupby, zip_longest
from typing import Any, NamedTuple

import numpy as np

TERMINAL_WIDTH = 120
LABEL_WIDTH = 36
LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*-`'"}  # after a row's end, or in a ligature
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "±": r"$\pm$", "−": "$-$", "†": r"$^\dagger$"}
    | {"↑": r"$\uparrow$", "↓": r"$\downarrow$", "°": r"$^\circ$", "×": r"$\times$", "–": "--"}
    | {"‡": r"$^\ddagger$", "≤": r"$\le$"}
)
MARKDOWN_STYLES = {"plain": "%s", "bold": "**%s**", "better": "**%s** (better)", "worse": "*%s* (worse)"}
LATEX_STYLES = {
    "plain": "%s",
    "bold": r"\textbf{%s}",
    "better": r"\textbf{%s} (better)",
    "worse": r"\textit{%s} (worse)",
}


class Verdict(IntEnum):
    """The result of a test against the baseline. CSV holds its value."""

    WORSE = -1
    TIED = 0
    BETTER = 1


class NumberCell(NamedTuple):
    text: str
    parts: Mapping[str, float]
    """The named values, each exported as a separate CSV column at full precision."""
    bold: bool = False
    """CSV's `bold` column: among the best in a leaderboard, or significant in a table of differences."""
    verdict: Verdict | None = None

    @property
    def style(self) -> str:
        """A CSS class, and a key of `MARKDOWN_STYLES` and `LATEX_STYLES`."""
        if self.verdict:
            return self.verdict.name.lower()
        return "bold" if self.bold else "plain"


class Heading(NamedTuple):
    group: str
    name: str

    def __str__(self) -> str:
        return f"{self.group} {self.name}".strip()


Cell = str | NumberCell
BLANK = NumberCell("–", {})
METHOD = Heading("", "Method")


@dataclass
class Table:
    name: str
    """The stem of the exported file names."""
    title: str
    headings: list[Heading]
    rows: list[list[Cell]]
    note: str = ""
    page_row_count: int | None = None
    """How many rows the HTML page shows; None for all. The exported files have every row."""

    @property
    def heading_spans(self) -> list[tuple[str, int]]:
        """The heading groups and the column count of each; empty if no heading has a group."""
        spans = [
            (group, len(list(members)))
            for group, members in groupby(heading.group for heading in self.headings)
        ]
        return spans if any(group for group, _ in spans) else []

    def to_csv(self) -> str:
        return format_csv(self.to_rows())

    def to_rows(self) -> list[list[Any]]:
        """Return the header row and the data rows, with a separate column for each numeric part."""
        columns: list[list[object]] = []
        appended_columns: list[list[object]] = []
        for heading, *cells in zip(self.headings, *self.rows, strict=True):
            title = str(heading).rstrip(" ↑↓")
            if all(isinstance(cell, str) for cell in cells):
                columns.append([title, *cells])
            numbers = [cell.parts for cell in cells if isinstance(cell, NumberCell)]
            for part in dict.fromkeys(part for parts in numbers for part in parts):
                columns.append([f"{title} {part}".strip(), *(parts.get(part) for parts in numbers)])
            if any(map(_is_bold, cells)):
                columns.append([f"{title} bold", *(int(_is_bold(cell)) for cell in cells)])
            verdicts = [cell.verdict if isinstance(cell, NumberCell) else None for cell in cells]
            if any(verdict is not None for verdict in verdicts):
                values = (None if verdict is None else verdict.value for verdict in verdicts)
                appended_columns.append([f"{title} verdict", *values])
        return [list(row) for row in zip(*columns, *appended_columns, strict=True)]

    def to_markdown(self) -> str:
        def format_row(cells: Iterable[Cell]) -> str:
            texts = (MARKDOWN_STYLES[_get_style(cell)] % _escape_markdown(cell) for cell in cells)
            return f"| {' | '.join(texts)} |"

        rule = "|" + "".join(" :-- |" if alignment == "l" else " --: |" for alignment in self.alignments)
        lines = [format_row(map(str, self.headings)), rule, *map(format_row, self.rows)]
        return (
            "\n".join(
                [f"### {_escape_markdown(self.title)}", "", *lines, "", _escape_markdown(self.note)]
            ).strip()
            + "\n"
        )

    def to_latex(self) -> str:
        """Return a `tabular` environment without a surrounding float. It requires booktabs."""

        def format_row(cells: Iterable[Cell]) -> str:
            return " & ".join(LATEX_STYLES[_get_style(cell)] % _escape_latex(cell) for cell in cells) + r" \\"

        spans, rules, first = [], [], 1
        for group, count in self.heading_spans:
            spans.append(rf"\multicolumn{{{count}}}{{c}}{{{_escape_latex(group)}}}")
            rules += [rf"\cmidrule(lr){{{first}-{first + count - 1}}}"] if group else []
            first += count
        return "\n".join(
            [
                *(f"% {get_text(comment)}" for comment in (self.title, self.note) if comment),
                rf"\begin{{tabular}}{{{self.alignments}}}",
                r"\toprule",
                *([" & ".join(spans) + r" \\", " ".join(rules)] if spans else []),
                format_row(heading.name for heading in self.headings),
                r"\midrule",
                *map(format_row, self.rows),
                r"\bottomrule",
                "\\end{tabular}\n",
            ]
        )

    def to_terminal(self) -> str:
        """Return plain text in blocks of at most `TERMINAL_WIDTH` characters. `*` marks bold cells."""
        columns = [
            [get_text(heading.group), get_text(heading.name), *(_format_starred(cell) for cell in cells)]
            for heading, *cells in zip(self.headings, *self.rows, strict=True)
        ]
        labels = [textwrap.wrap(label, LABEL_WIDTH, subsequent_indent="  ") or [""] for label in columns[0]]
        margin = max(len(line) for label in labels for line in label)
        lines = [get_text(self.title)]
        for index, block in enumerate(_split_blocks(columns[1:], TERMINAL_WIDTH - margin)):
            lines += [""] * bool(index)
            for label, cells in zip(labels, block, strict=True):
                lines += [
                    (left.ljust(margin) + right).rstrip()
                    for left, right in zip_longest(label, [cells], fillvalue="")
                ]
        return "\n".join([*lines, *textwrap.wrap(self.note, TERMINAL_WIDTH)])

    @property
    def alignments(self) -> str:
        return "".join("l" if isinstance(cell, str) else "r" for cell in self.rows[0])


def format_summary(values: Sequence[float]) -> NumberCell:
    if not values:
        return BLANK
    parts = {"mean": float(np.mean(values))}
    if len(values) > 1 and np.isfinite(values).all():
        parts["sd"] = float(np.std(values, ddof=1))
    return NumberCell(" ± ".join(map(format_number, parts.values())), parts)


def format_rate(value: float) -> NumberCell:
    """Format a rate, which is NaN if its denominator is 0."""
    return BLANK if np.isnan(value) else NumberCell(format_number(value), {"": float(value)})


def format_count(number: int) -> NumberCell:
    return NumberCell(f"{number:,}", {"": number})


def format_number(value: float, sign: str = "") -> str:
    return (f"{value:{sign}z.4f}" if abs(value) < 100 else f"{value:{sign}.4g}").replace("-", "−")


def format_csv(rows: Iterable[Iterable[object]]) -> str:
    """Format `rows` as CSV. Text that a spreadsheet would evaluate as a formula gets a leading apostrophe."""
    text = io.StringIO()
    csv.writer(text).writerows(
        ["'" + cell if isinstance(cell, str) and _is_formula(cell) else cell for cell in row] for row in rows
    )
    return text.getvalue()


def _is_formula(text: str) -> bool:
    return text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))


def _split_blocks(columns: Sequence[list[str]], max_width: int) -> Iterator[list[str]]:
    block = [""] * len(columns[0])
    for column in columns:
        width = 2 + max(map(len, column))
        if block[0] and len(block[0]) + width > max_width:
            yield block
            block = [""] * len(column)
        block = [line + cell.ljust(width - 2).rjust(width) for line, cell in zip(block, column, strict=True)]
    yield block


def _is_bold(cell: Cell) -> bool:
    return isinstance(cell, NumberCell) and cell.bold


def _get_style(cell: Cell) -> str:
    return cell.style if isinstance(cell, NumberCell) else "plain"


def get_text(cell: Cell) -> str:
    return re.sub(r"[\s\x00-\x1f\x7f]+", " ", cell if isinstance(cell, str) else cell.text)


def _format_starred(cell: Cell) -> str:
    return get_text(cell) + "*" * _is_bold(cell)


def _escape_markdown(cell: Cell) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", get_text(cell))


def _escape_latex(cell: Cell) -> str:
    return get_text(cell).translate(LATEX_ESCAPES)
