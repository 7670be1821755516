"""The galleries of a run's most confident errors and least certain images, from `examples.npz`."""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image

from uq_bench.evaluation.per_sample import compute_confidence
from uq_bench.records.run import TEST_KEY
from uq_bench.report.collect import FinishedRun

TITLES = {"error": "Most confident errors", "uncertain": "Least certain images"}


class Example(NamedTuple):
    png: bytes
    label: str
    predicted: str
    confidence: float
    source: str
    """The image's file if the predictions name it, or else its row in the test split."""


class Gallery(NamedTuple):
    title: str
    examples: list[Example]


def build_galleries(run: FinishedRun) -> list[Gallery]:
    """Return the galleries that are not empty; none if `run` stored no thumbnails."""
    if not (arrays := run.load_examples()):
        return []
    test, classes = run.load_results(TEST_KEY), run.record.classes
    confidences = compute_confidence(test)

    def create_example(index: int, thumbnail: np.ndarray) -> Example:
        png = io.BytesIO()
        Image.fromarray(thumbnail[..., 0] if thumbnail.shape[-1] == 1 else thumbnail).save(png, "png")
        label, predicted = (classes[test[column][index]] for column in ("label", "predicted"))
        source = str(test["file"][index]) if "file" in test else ""
        return Example(png.getvalue(), label, predicted, confidences[index], source or f"test row {index}")

    return [
        Gallery(title, list(map(create_example, arrays[f"{name}_indices"], arrays[f"{name}_thumbnails"])))
        for name, title in TITLES.items()
        if len(arrays[f"{name}_indices"])
    ]
