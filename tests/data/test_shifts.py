import numpy as np
import pytest
import torch
from scipy import ndimage

from uq_bench.data.corrupted import CorruptedSplit
from uq_bench.data.shifts import RotatedSplit, ScaledSplit


@pytest.mark.parametrize("degrees", [15, 45, 90, 180])
@pytest.mark.parametrize("shape", [(1, 12, 12), (3, 9, 14)])
def test_rotation_matches_scipy(shape, degrees, make_split, read_floats):
    clean = make_split(2, shape)
    expected = ndimage.rotate(
        read_floats(clean), degrees, (2, 3), reshape=False, order=1, mode="grid-constant"
    )
    np.testing.assert_allclose(read_floats(RotatedSplit(clean, degrees)), expected, atol=1e-5)


def test_scaling_is_not_clipped(make_split, read_floats):
    assert torch.equal(
        read_floats(ScaledSplit(make_split(3, value=255), 2000)), torch.full((3, 3, 4, 4), 2000.0)
    )


def test_shifts_preserve_labels_and_have_distinct_fingerprints(make_split):
    clean = make_split(5)
    shifts = [
        RotatedSplit(clean, 1),
        RotatedSplit(clean, 2),
        ScaledSplit(clean, 2),
        CorruptedSplit(clean, "fog", 2),
    ]
    others = [clean, CorruptedSplit(clean, "snow", 2), ScaledSplit(make_split(5, seed=1), 2)]

    assert [split.title for split in shifts] == ["rotated@1", "rotated@2", "scaled@2", "corrupted/fog@2"]
    assert all(len(split) == 5 and split.labels.tolist() == [0, 1, 0, 1, 0] for split in shifts)
    assert len({split.fingerprint for split in shifts + others}) == 7
    assert ScaledSplit(clean, 2).fingerprint == ScaledSplit(clean, 2.0).fingerprint
