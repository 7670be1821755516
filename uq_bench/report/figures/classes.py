"""The confusion matrix of one row."""

import numpy as np

from uq_bench.report.classes import MAX_PAGE_CLASSES, ClassResults
from uq_bench.report.figures.grid import CHAR_WIDTH, WIDTH, FigureGrid, RenderedFigure
from uq_bench.report.groups import MethodResult

MAX_NAME_LENGTH = 22
MIN_ANNOTATED_FRACTION = 0.005


def compute_confusion_matrix(results: ClassResults) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the classes of lowest recall, and the fractions of each that get each prediction.

    The matrix has a row and a column for each index, and a last column for all other classes, if any.
    """
    selected = np.sort(results.order[:MAX_PAGE_CLASSES])
    positions = np.full(len(results.names), len(selected))
    positions[selected] = np.arange(len(selected))
    labels, predicted, counts = results.count_confusions()
    matrix = np.zeros((positions.max() + 1,) * 2)
    np.add.at(matrix, (positions[labels], positions[predicted]), counts / results.support[labels])
    return selected, matrix[: len(selected)]


def plot_confusion_matrix(entry: MethodResult) -> RenderedFigure:
    results = ClassResults(entry)
    selected, matrix = compute_confusion_matrix(results)
    names = [_shorten_name(results.names[index]) for index in selected]
    has_others = matrix.shape[1] > len(names)
    column_names = [*names, *["(others)"] * has_others]
    margin = 0.55 + CHAR_WIDTH * max(map(len, column_names))
    side = min(WIDTH - margin - 0.3, max(0.36 * len(names), 1.8))
    space = (WIDTH - margin - side) / 2
    grid = FigureGrid([""], height=side, left=margin + space, right=space, bottom=margin)
    [panel] = grid.panels
    panel.imshow(matrix, "Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
    for row, column in np.argwhere(matrix >= MIN_ANNOTATED_FRACTION).tolist():
        value = matrix[row, column]
        colour = "white" if value > 0.55 else "black"
        panel.text(column, row, f"{100 * value:.0f}", ha="center", va="center", color=colour, size=8.5)
    panel.set_xticks(range(len(column_names)), column_names, rotation=90)
    panel.set_yticks(range(len(names)), names)
    grid.set_labels("Predicted", "Label")
    caption = (
        f"{entry.label}: the percentage of each label's test images, seeds pooled. The diagonal is recall."
    )
    caption += f" These are the {len(names)} classes of lowest recall." * has_others
    return grid.render_figure("confusion_matrix", "Confusion matrix", caption)


def _shorten_name(name: str) -> str:
    name = " ".join(name.split())
    return name if len(name) <= MAX_NAME_LENGTH else f"{name[: MAX_NAME_LENGTH - 7]}…{name[-6:]}"
