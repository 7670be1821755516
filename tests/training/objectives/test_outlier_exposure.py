import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from uq_bench.core.errors import UserError
from uq_bench.data.sources.source import LabelledImages
from uq_bench.data.splits import StoredSplit
from uq_bench.training.objectives.outlier_exposure import OutlierExposure


@pytest.fixture
def outliers():
    """Image i has the grey level i. The split contains only the odd indices."""
    pixels = np.arange(10, dtype=np.uint8).reshape(-1, 1, 1, 1) * np.ones((8, 6, 3), np.uint8)
    split = StoredSplit.from_images("outliers", LabelledImages(pixels, np.zeros(10, int), ["outlier"]))
    return split.select_subset(np.arange(1, 10, 2))


def test_penalty_is_the_cross_entropy_to_uniform(compute_penalty):
    logits = torch.randn(6, 4)
    expected = 0.5 * F.cross_entropy(logits, torch.full((6, 4), 0.25))
    assert_close(compute_penalty(OutlierExposure(weight=0.5), logits), expected)


def test_outlier_batch_is_seeded_and_matches_batch_size(outliers, create_unlabelled):
    def draw_outliers(seed):
        torch.manual_seed(seed)
        return create_unlabelled(OutlierExposure(weight=0.5), torch.zeros(64, 3, 8, 6), outliers)

    assert draw_outliers(0).shape == (64, 3, 8, 6)
    assert (255 * draw_outliers(0)).round().unique().tolist() == [1, 3, 5, 7, 9]
    assert torch.equal(draw_outliers(0), draw_outliers(0)) and not torch.equal(
        draw_outliers(0), draw_outliers(1)
    )


def test_missing_outliers_are_rejected(create_unlabelled):
    with pytest.raises(UserError, match=r"objective\.outliers="):
        create_unlabelled(OutlierExposure(weight=0.5), torch.zeros(2, 3, 8, 6))
