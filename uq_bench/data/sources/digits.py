"""The 1,797 handwritten 8 × 8 digits bundled with scikit-learn."""

import numpy as np
from sklearn.datasets import load_digits

from uq_bench.data.sources.source import LabelledImages, Part, Source


class Digits(Source):
    def has(self, part: Part) -> bool:
        return part == "train"

    def read(self, part: Part) -> LabelledImages:
        digits = load_digits()
        pixels = np.round(digits.images * (255 / 16)).astype(np.uint8)
        return LabelledImages(pixels[..., None], digits.target, list("0123456789"))
