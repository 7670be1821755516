"""Rendering of every figure that a comparison group has the results for."""

import matplotlib.style

from uq_bench.report.figures import classes, confidence, networks, shift
from uq_bench.report.figures.grid import STYLE, LineStyles, RenderedFigure
from uq_bench.report.groups import ComparisonGroup, MethodResult

PLOT_FUNCTIONS = (
    confidence.plot_reliability,
    confidence.plot_risk_coverage,
    confidence.plot_histograms,
    networks.plot_confidence_maps,
    shift.plot_corruptions,
    shift.plot_rotation,
    shift.plot_scaling,
    networks.plot_training,
    networks.plot_angles,
    networks.plot_quality_against_cost,
)


def render_class_figures(entry: MethodResult) -> list[RenderedFigure]:
    with matplotlib.style.context(["default", STYLE]):
        return [classes.plot_confusion_matrix(entry)]


def render_figures(group: ComparisonGroup, styles: LineStyles) -> list[RenderedFigure]:
    with matplotlib.style.context(["default", STYLE]):
        return [figure for plot in PLOT_FUNCTIONS for figure in plot(group, styles)]
