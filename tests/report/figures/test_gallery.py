from itertools import combinations

import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

from uq_bench.core.groups import list_group_options
from uq_bench.report.figures.gallery import render_class_figures, render_figures
from uq_bench.report.figures.grid import FigureGrid
from uq_bench.report.palette import assign_styles

LONG_VARIANT = "method.prior_precision=val_ood method.damping=factored method.link=mc"


def find_texts(figure):
    for panel in figure.axes:
        yield panel.title
        for axis in (panel.xaxis, panel.yaxis):
            low, high = sorted(axis.get_view_interval())
            yield axis.label
            yield from (tick.label1 for tick in axis.get_major_ticks() if low <= tick.get_loc() <= high)
    yield from (text for legend in figure.legends for text in legend.get_texts())


@pytest.mark.parametrize(
    ("method_count", "variant"), [(11, ""), (11, LONG_VARIANT), (23, "calibrator=structured_matrix")]
)
def test_no_text_overlaps_or_is_clipped(method_count, variant, write_run, load_groups, monkeypatch):
    methods = [*list_group_options("method"), *(f"custom_ensemble_{index}" for index in range(method_count))]
    for index, method in enumerate(methods[:method_count]):
        write_run(method, margin=1 + index / 5, variant=variant if index % 3 else "", shifted=True)
    render = FigureGrid.render_figure

    def render_and_check(grid, name, *texts):
        rendered, figure = render(grid, name, *texts), grid.figure
        FigureCanvasAgg(figure).draw()
        visible = [text for text in find_texts(figure) if text.get_visible() and text.get_text()]
        boxes = [(text.get_text(), text.get_window_extent()) for text in visible]
        for text, box in boxes:
            assert all(figure.bbox.contains(*corner) for corner in box.corners()), (name, text)
        for (first, first_box), (second, second_box) in combinations(boxes, 2):
            assert not first_box.overlaps(second_box), (name, first, second)
        assert grid.panels[-1].get_xlabel()
        return rendered

    monkeypatch.setattr(FigureGrid, "render_figure", render_and_check)
    [group] = load_groups()
    figures = render_figures(group, assign_styles([group]))
    figures += render_class_figures(group.entries[0])
    assert len(figures) == 11
    assert all(figure.png.startswith(b"\x89PNG") and figure.pdf.startswith(b"%PDF") for figure in figures)
