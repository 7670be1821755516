import numpy as np
import pytest
from PIL import Image


@pytest.fixture(autouse=True)
def _disable_figures(no_figures):
    pass


@pytest.fixture
def create_image_directory(tmp_path):
    """Images of three classes, which differ in colour."""

    def make(name="images", count=20, seed=0, classes="abc"):
        rng = np.random.default_rng(seed)
        for label, title in enumerate(classes):
            (tmp_path / name / title).mkdir(parents=True)
            for index in range(count):
                pixels = rng.integers(0, 128, (8, 8, 3)) + 100 * (np.arange(3) == label)
                Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / name / title / f"{index}.png")
        return tmp_path / name

    return make
