"""The line style of each row of a report, from the `method.plot` setting of its runs."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import NamedTuple

from uq_bench.core.groups import list_group_options
from uq_bench.report.groups import ComparisonGroup, MethodResult, group_by
from uq_bench.report.variants import PLOT_KEY, flatten_config, load_built_in_defaults

# These and the colours in conf/method are from the colour-blind-safe schemes of Okabe and Ito, and of Paul
# Tol. No scheme has enough colours that everyone can distinguish, so each method has a marker too.
FALLBACK_COLOURS = [
    *("#AA4499", "#117733", "#999933", "#44AA99", "#CC3311", "#004488", "#EE7733"),
    *("#33BBEE", "#EE3377", "#663333", "#6699CC", "#997700", "#555555"),
]
FALLBACK_MARKERS = "hdH8xs^+vDP*<>"
FALLBACK_STYLES = [
    (FALLBACK_COLOURS[index % len(FALLBACK_COLOURS)], FALLBACK_MARKERS[index % len(FALLBACK_MARKERS)])
    for index in range(len(FALLBACK_COLOURS) * len(FALLBACK_MARKERS))
]
"""Every pair once: the two lengths are coprime."""
MARKERS = "osDv^PX*<>p"
DASHES = ["-", "--", ":", "-."]


class LineStyle(NamedTuple):
    colour: str
    marker: str
    dashes: str

    @property
    def plot_options(self) -> dict[str, str]:
        return {"color": self.colour, "marker": self.marker, "linestyle": self.dashes}


def assign_styles(groups: Sequence[ComparisonGroup]) -> dict[MethodResult, LineStyle]:
    """Assign a line style to each entry. Rows of equal colour and marker get other markers and dashes."""
    # Built-in methods come first, so that each keeps its marker beside a method that inherits its style.
    built_in = list_group_options("method")
    entries = [entry for group in groups for entry in group.entries]
    entries.sort(key=lambda entry: entry.name.method not in built_in)
    styles = {entry: _find_style(entry) for entry in entries}
    custom = sorted({entry.name.method for entry, style in styles.items() if style is None} - {*built_in})
    # Built-in methods take fallbacks from the end, so that each has the same one in every report.
    unstyled = [
        name for name in built_in if f"{PLOT_KEY}.color" not in (load_built_in_defaults("method", name) or {})
    ]
    fallbacks = dict(zip(custom, cycle(FALLBACK_STYLES))) | dict(zip(unstyled, cycle(FALLBACK_STYLES[::-1])))
    by_style = group_by(entries, lambda entry: styles[entry] or fallbacks[entry.name.method])
    line_styles: dict[MethodResult, LineStyle] = {}
    for (colour, marker), style_entries in by_style.items():
        markers = [marker, *(other for other in MARKERS if other != marker)]
        for index, variant_entries in enumerate(group_by(style_entries, lambda entry: entry.label).values()):
            line_styles |= dict.fromkeys(
                variant_entries, LineStyle(colour, markers[index % len(markers)], DASHES[index % len(DASHES)])
            )
    return line_styles


def _find_style(entry: MethodResult) -> tuple[str, str] | None:
    """Return the colour and marker of the first run that stores them, else of the built-in method's YAML."""
    candidates: list[Mapping[str, str]] = [dict(flatten_config(run.record.config)) for run in entry.runs]
    for settings in [*candidates, load_built_in_defaults("method", entry.name.method) or {}]:
        if f"{PLOT_KEY}.color" in settings:
            return settings[f"{PLOT_KEY}.color"], settings[f"{PLOT_KEY}.marker"]
    return None
