"""Layouts that name each row beside its data, and so stay readable with any number of rows."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.collections import LineCollection

from uq_bench.report.figures.grid import (
    BOTTOM,
    CHAR_WIDTH,
    LINE_HEIGHT,
    WIDTH,
    FigureGrid,
    draw_line,
    is_narrow,
    wrap_text,
)
from uq_bench.report.palette import LineStyle

MAX_OVERLAID_ROWS = 12
"""The most rows that share a panel and a legend."""

Legend = Iterable[tuple[str, LineStyle]]


class Curve(NamedTuple):
    label: str
    style: LineStyle
    x: np.ndarray
    y: np.ndarray
    sd: np.ndarray | None = None


def plot_curves(curves: Sequence[Curve], marker_count: int | None = None) -> FigureGrid:
    """Draw `curves` in one panel, or if there are many, each in its own panel over the others in grey."""
    if len(curves) <= MAX_OVERLAID_ROWS:
        grid = FigureGrid([""], [(curve.label, curve.style) for curve in curves])
        panels = grid.panels * len(curves)
    else:
        grid = create_row_panels([curve.label for curve in curves])
        panels, segments = grid.panels, [np.column_stack([curve.x, curve.y]) for curve in curves]
        for panel in panels:
            panel.add_collection(LineCollection(segments, colors="0.86", linewidths=0.6, zorder=0))
    for panel, (_, style, x, y, sd) in zip(panels, curves, strict=True):
        draw_line(panel, x, y, style, marker_count)
        if sd is not None:
            panel.fill_between(x, y - sd, y + sd, color=style.colour, alpha=0.12, linewidth=0)
    if len(grid.panels) > 1:
        grid.share_limits("y")
    return grid


def create_row_panels(labels: Sequence[str], legend: Legend = ()) -> FigureGrid:
    """Create a small panel for each of `labels`. The caller gives them equal limits."""
    grid = FigureGrid(labels, legend, columns=4, height=0.95, shared=True)
    for panel in grid.panels:
        panel.locator_params(nbins=3)
    return grid


def create_row_axes(labels: Sequence[str], x_labels: Sequence[str], legend: Legend = ()) -> FigureGrid:
    """Create a panel for each of `x_labels`, side by side. `labels[index]` is at y = index."""
    wrapped = [wrap_text(label, 2.5 if len(x_labels) <= 2 else 2.0) for label in labels]
    lines = [label.splitlines() for label in wrapped]
    left = 0.3 + CHAR_WIDTH * max(len(line) for text in lines for line in text)
    # A label of two lines can extend into the space of its neighbours, if each of those has one.
    line_count = max(
        (len(first) + len(second)) / 2 for first, second in zip(lines, [*lines[1:], lines[-1]], strict=True)
    )
    x_labels = [wrap_text(label, (WIDTH - left) / len(x_labels) - 0.2) for label in x_labels]
    grid = FigureGrid(
        [""] * len(x_labels),
        legend,
        columns=len(x_labels),
        height=0.2 + len(labels) * (0.03 + LINE_HEIGHT * line_count),
        shared=True,
        left=left,
        bottom=BOTTOM + 1.2 * LINE_HEIGHT * max(label.count("\n") for label in x_labels),
    )
    for panel, x_label in zip(grid.panels, x_labels, strict=True):
        panel.set_yticks(range(len(labels)), wrapped, linespacing=1.2)
        panel.set(xlabel=x_label, ylim=(len(labels) - 0.4, -0.6), axisbelow=True)
        panel.tick_params(labelleft=panel is grid.panels[0])
        panel.grid(axis="y", color="0.92")
        panel.locator_params("x", nbins=2 if is_narrow(panel) else 5)
    return grid
