"""Figures of the networks: training curves, geometry and cost."""

from collections.abc import Iterator, Sequence
from itertools import product, zip_longest

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from uq_bench.core.digests import compute_digest
from uq_bench.core.errors import format_truncated_list
from uq_bench.records.run import TEST_KEY
from uq_bench.report.costs import average_costs
from uq_bench.report.figures.grid import (
    FigureGrid,
    LineStyles,
    RenderedFigure,
    build_legend,
    draw_box,
    draw_line,
    is_narrow,
    set_log_scale,
)
from uq_bench.report.figures.layouts import MAX_OVERLAID_ROWS, create_row_axes, create_row_panels
from uq_bench.report.groups import ComparisonGroup, group_by
from uq_bench.report.palette import LineStyle

ERROR_LABELS = {"train_error": "Training error", "val_error": "Validation error"}
ERROR_STYLES = {"train_error": LineStyle("#0072B2", "o", "-"), "val_error": LineStyle("#D55E00", "s", "--")}
QUALITY_LABELS = {"accuracy": "Test accuracy", "nll": "Test NLL"}


def plot_training(group: ComparisonGroup, styles: LineStyles) -> Iterator[RenderedFigure]:
    trained = [entry for entry in group.entries if entry.seed_runs[0].record.curves]
    by_curves = group_by(
        trained, lambda entry: compute_digest([run.record.curves for run in entry.seed_runs])
    ).values()
    names = [
        name for name in ERROR_LABELS if any(name in entry.seed_runs[0].record.curves[0] for entry in trained)
    ]
    if not names:
        return
    entries = [entry for entry, *_ in by_curves]
    is_overlaid = len(entries) <= MAX_OVERLAID_ROWS
    labels = [
        format_truncated_list((entry.label for entry in shared), 12 if is_overlaid else 1)
        for shared in by_curves
    ]
    if is_overlaid:
        legend = zip(labels, (styles[entry] for entry in entries), strict=True)
        grid = FigureGrid([""] * len(names), legend, columns=len(names))
        lines = [[(entry, name, styles[entry]) for entry in entries] for name in names]
    else:
        grid = create_row_panels(labels, [(ERROR_LABELS[name], ERROR_STYLES[name]) for name in names])
        lines = [[(entry, name, ERROR_STYLES[name]) for name in names] for entry in entries]
    for panel, panel_lines in zip(grid.panels, lines, strict=True):
        for entry, name, style in panel_lines:
            if curves := [
                member[name] for run in entry.seed_runs for member in run.record.curves if name in member
            ]:
                # Early stopping gives the networks different numbers of epochs.
                means = np.nanmean(list(zip_longest(*curves, fillvalue=np.nan)), axis=1)
                draw_line(panel, range(1, len(means) + 1), means, style, marker_count=6)
        panel.set(xlabel="Epoch", ylabel=ERROR_LABELS[panel_lines[0][1]], ylim=(0, None))
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    if not is_overlaid:
        grid.share_limits("x")
        grid.share_limits("y")
        grid.set_labels("Epoch", "Error")
    caption = "Mean over seeds and ensemble members. Methods that share their networks share a line."
    yield grid.render_figure("training", "Error during training", caption)


def plot_angles(group: ComparisonGroup, styles: LineStyles) -> Iterator[RenderedFigure]:
    entries = [entry for entry in group.entries if "angles" in entry.seed_runs[0].geometry]
    if not entries:
        return
    grid = create_row_axes([entry.label for entry in entries], ["Angle between two classes (degrees)"])
    [panel] = grid.panels
    panel.axvline(90, color="0.5", linestyle=":")
    for index, entry in enumerate(entries):
        pooled = np.concatenate([run.geometry.get("angles", []) for run in entry.seed_runs])
        draw_box(panel, index, pooled, styles[entry], 0.6, horizontal=True)
    caption = (
        "Quartiles and extremes over all pairs of classes, seeds pooled; the dotted line is a right angle. "
        "A class's embedding is its prior's mean in a variational head, or else its row of weights."
    )
    yield grid.render_figure("angles", "Angles between class embeddings", caption)


def plot_confidence_maps(group: ComparisonGroup, styles: LineStyles) -> Iterator[RenderedFigure]:
    entries = [entry for entry in group.entries if "confidence" in entry.seed_runs[0].geometry]
    for view, name in enumerate(["near", "far"] if entries else []):
        grid = FigureGrid([entry.label for entry in entries], columns=3, height=1.6, shared=True, right=1.08)
        for panel, entry in zip(grid.panels, entries, strict=True):
            first = entry.seed_runs[0]
            geometry, class_count = first.geometry, len(first.record.classes)
            axis, predicted = geometry["axes"][view], geometry["predicted"][view]
            extent = (axis[0], axis[-1]) * 2
            pixels = geometry["confidence"][view]
            image = panel.imshow(
                pixels, "cividis", vmin=1 / class_count, vmax=1, origin="lower", extent=extent
            )
            for label in np.unique(predicted)[1:]:
                panel.contour(axis, axis, predicted == label, [0.5], colors="black", linewidths=0.6)
            x, y = geometry["points"].T
            panel.scatter(x, y, s=1.5, c=geometry["labels"], cmap="Set1", vmin=0, vmax=8, linewidths=0)
            panel.locator_params(nbins=3)
        grid.set_labels("x", "y")
        bar = grid.panels[grid.columns - 1].inset_axes((1.1, 0, 0.07, 1))
        grid.figure.colorbar(image, cax=bar, label="Confidence")
        caption = (
            "The first seed. Lines are decision boundaries, and dots are test points, coloured by class."
        )
        yield grid.render_figure(f"map_{name}", f"Confidence in the plane, from {name}", caption)


def plot_quality_against_cost(group: ComparisonGroup, styles: LineStyles) -> Iterator[RenderedFigure]:
    summaries = [average_costs(entry) for entry in group.entries]
    costs = {
        "Training and fitting (seconds)": [
            summary.training_seconds + summary.fitting_seconds for summary in summaries
        ],
        "Prediction (ms per image)": [summary.prediction_ms_per_image for summary in summaries],
    }
    qualities = {
        label: [float(np.mean(entry.get_values(TEST_KEY, metric))) for entry in group.entries]
        for metric, label in QUALITY_LABELS.items()
    }
    if len(group.entries) > MAX_OVERLAID_ROWS:
        columns = qualities | costs
        grid = create_row_axes([entry.label for entry in group.entries], list(columns))
        points = [(name, values, list(map(float, range(len(values))))) for name, values in columns.items()]
    else:
        grid = FigureGrid([""] * 4, build_legend(group.entries, styles), columns=2, height=1.5)
        points = []
        for panel, (quality, cost) in zip(grid.panels, product(qualities, costs), strict=True):
            panel.set(xlabel=cost, ylabel=quality)
            points.append((cost, costs[cost], qualities[quality]))
    for panel, (name, x_values, y_values) in zip(grid.panels, points, strict=True):
        for entry, x, y in zip(group.entries, x_values, y_values, strict=True):
            draw_line(panel, [x], [y], styles[entry])
        panel.margins(0.08)
        if name in costs:
            _scale_cost_axis(panel, x_values)
    caption = "Standalone cost of each method. Means over seeds."
    yield grid.render_figure("quality_against_cost", "Quality against cost", caption)


def _scale_cost_axis(panel: Axes, costs: Sequence[float]) -> None:
    if max(costs) / 1000 < min(costs) < max(costs) / 10:
        set_log_scale(panel, "x")
    else:  # start at zero, so that timing noise does not look like a difference
        panel.update_datalim([(0, 0)], updatey=False)
        panel.locator_params("x", nbins=2 if is_narrow(panel) else 4)
