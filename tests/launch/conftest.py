import pytest


@pytest.fixture(autouse=True)
def _disable_figures(no_figures):
    pass
