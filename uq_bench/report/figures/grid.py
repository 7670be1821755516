"""Figure layout, in inches, because matplotlib's layout engines would triple the report's run time."""

import io
import math
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from uq_bench.report.groups import MethodResult
from uq_bench.report.palette import LineStyle

LineStyles = Mapping[MethodResult, LineStyle]

STYLE: dict[Any, Any] = {
    "font.family": ["STIXGeneral", "DejaVu Sans"],  # both ship with matplotlib; the first embeds much faster
    "font.size": 9.5,
    "axes.titlesize": 9.5,
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "lines.linewidth": 1.1,
    "lines.markersize": 4.5,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # publishers reject the default, Type 3
    "text.parse_math": False,  # a name may contain dollar signs
}
WIDTH = 7.0
LEFT, RIGHT, TOP, BOTTOM = 0.74, 0.16, 0.1, 0.5
LINE_HEIGHT, CHAR_WIDTH, HANDLE_WIDTH = 0.18, 0.068, 0.56
"""The height of a line of text, the width of a wide character, and of a legend's handle."""
NARROW_WIDTH = 1.5
"""A panel that is narrower has space for only three labels on its x axis."""
DPI = 130


class RenderedFigure(NamedTuple):
    name: str
    title: str
    caption: str
    png: bytes
    pdf: bytes


class FigureGrid:
    """A grid of panels, one per title, above a legend.

    `height` is that of a panel, and `left`, `right` and `bottom` are margins, all in inches. With `shared`,
    the panels have the same axes, and only the outer ones are labelled.
    """

    def __init__(
        self,
        titles: Sequence[str],
        legend: Iterable[tuple[str, LineStyle]] = (),
        *,
        columns: int = 1,
        height: float = 2.2,
        shared: bool = False,
        left: float = LEFT,
        right: float = RIGHT,
        bottom: float = BOTTOM,
    ) -> None:
        count = len(titles)
        rows = math.ceil(count / columns)
        self.columns, self.shared = math.ceil(count / rows), shared
        x_gap, y_gap = (0.28, 0.1) if shared else (left + RIGHT, BOTTOM)
        width = (WIDTH - left - right - x_gap * (columns - 1)) / columns
        titles = [wrap_text(title, width) for title in titles]
        top = TOP + LINE_HEIGHT * max(len(title.splitlines()) for title in titles)
        width_used = left + right + self.columns * (width + x_gap) - x_gap
        self.figure = FigureCanvasAgg(Figure()).figure
        bottom += self._add_legend(list(legend))
        total_height = bottom + rows * (top + height + y_gap) - y_gap
        self.figure.set_size_inches(WIDTH, total_height)
        self.panels: list[Axes] = []
        for index, title in enumerate(titles):
            row, column = divmod(index, self.columns)
            x = (WIDTH - width_used) / 2 + left + column * (width + x_gap)
            y = bottom + (rows - 1 - row) * (top + height + y_gap)
            panel = self.figure.add_axes((x / WIDTH, y / total_height, width / WIDTH, height / total_height))
            panel.set_title(title, pad=4, linespacing=1.2)
            for axis in (panel.xaxis, panel.yaxis):
                axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
            self.panels.append(panel)

    def set_labels(self, x: str, y: str) -> None:
        for index, panel in enumerate(self.panels):
            is_bottom = not self.shared or index + self.columns >= len(self.panels)
            is_left = not self.shared or index % self.columns == 0
            panel.set(xlabel=x if is_bottom else "", ylabel=y if is_left else "")
            panel.tick_params(labelbottom=is_bottom, labelleft=is_left)

    def share_limits(self, axis_name: Literal["x", "y"]) -> None:
        """Give every panel the limits that contain the data of all."""
        limits = [getattr(panel, f"get_{axis_name}lim")() for panel in self.panels]
        for panel in self.panels:
            panel.set(**{f"{axis_name}lim": (np.min(limits), np.max(limits))})

    def render_figure(self, name: str, title: str, caption: str) -> RenderedFigure:
        png, pdf = io.BytesIO(), io.BytesIO()
        self.figure.savefig(png, format="png", dpi=DPI, pil_kwargs={"compress_level": 3})
        self.figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        return RenderedFigure(name, title, caption, png.getvalue(), pdf.getvalue())

    def _add_legend(self, items: Sequence[tuple[str, LineStyle]]) -> float:
        """Add a legend of `items` below the panels, and return its height in inches."""
        if not items:
            return 0.0
        labels = [wrap_text(label, WIDTH - 2 * HANDLE_WIDTH) for label, _ in items]
        max_width = CHAR_WIDTH * max(len(line) for label in labels for line in label.splitlines())
        columns = min(max(int((WIDTH - 0.2) / (max_width + HANDLE_WIDTH)), 1), len(labels))
        columns = math.ceil(len(labels) / math.ceil(len(labels) / columns))  # same row count, balanced
        handles = [Line2D([], [], **style.plot_options) for _, style in items]  # type: ignore[arg-type]
        legend = self.figure.legend(
            handles, labels, loc="lower center", ncols=columns, columnspacing=1, handlelength=2.6
        )
        return 0.08 + legend.get_window_extent().height / self.figure.dpi


def build_legend(entries: Iterable[MethodResult], styles: LineStyles) -> list[tuple[str, LineStyle]]:
    return [(entry.label, styles[entry]) for entry in entries]


def wrap_text(text: str, inches: float) -> str:
    """Wrap `text` to `inches`. An override that is too long for one line is divided after its `=`."""
    width = max(int(inches / CHAR_WIDTH), 1)
    text = re.sub(rf"\S{{{width + 1},}}", lambda word: word[0].replace("=", "= ", 1), text)
    return "\n".join(textwrap.fill(line, width) for line in text.split("\n"))


def draw_line(panel: Axes, x: Any, y: Any, style: LineStyle, marker_count: int | None = None) -> None:
    """Draw a line. With `marker_count`, draw about that many markers, offset from those of other lines."""
    step = max(len(x) // marker_count, 1) if marker_count else 1
    panel.plot(x, y, **style.plot_options, markevery=(len(panel.lines) % step, step))  # type: ignore[arg-type]


def draw_box(
    panel: Axes, position: float, values: Any, style: LineStyle, width: float, horizontal: bool = False
) -> None:
    """Draw a box plot of `values`: quartiles, whiskers to the extremes, and a marker at the median."""
    minimum, lower, median, upper, maximum = np.percentile(values, [0, 25, 50, 75, 100])
    start, end, order = position - width / 2, position + width / 2, slice(None, None, -1 if horizontal else 1)
    outline = (
        [position, position, start, start, position, position, position, end, end, position],
        [minimum, lower, lower, upper, upper, maximum, upper, upper, lower, lower],
    )
    panel.plot(*outline[order], color=style.colour, linewidth=0.9)
    panel.plot(*[position, median][order], color=style.colour, marker=style.marker)


def is_narrow(panel: Axes) -> bool:
    return panel.get_position().width * WIDTH < NARROW_WIDTH


def set_log_scale(panel: Axes, axis_name: Literal["x", "y"]) -> None:
    """Make an axis logarithmic, with decimal tick labels. Call it after drawing."""
    panel.set(**{f"{axis_name}scale": "log"})
    axis: Axis = getattr(panel, f"{axis_name}axis")
    low, high = axis.get_view_interval()
    is_sparse = axis_name == "x" and is_narrow(panel)
    multiples = (1, 2, 5) if high / low < (10 if is_sparse else 50) else (1,)
    linear, logarithmic = (
        MaxNLocator(2 if is_sparse else 4),
        LogLocator(subs=multiples, numticks=4 if is_sparse else 7),
    )
    axis.set_major_locator(linear if high / low < 5 else logarithmic)
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_locator(NullLocator())
