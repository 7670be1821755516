"""Named random streams, so that different uses of one seed are independent."""

from enum import StrEnum, unique

import numpy as np

from uq_bench.core.digests import compute_digest


@unique
class SeedName(StrEnum):
    """The names of the random streams. Changing a value changes the splits, networks or predictions."""

    # Training and prediction.
    MEMBER = "member"
    EPOCH = "epoch"
    BATCHES = "batches"
    PREDICTION = "prediction"
    LABELS = "labels"
    TUNING_SUBSET = "tuning subset"

    # Generated images. The name of a noise split follows NOISE.
    TOY = "toy"
    PHOTOS = "photos"
    NOISE = "noise"
    TRAINING_NOISE = "training noise"
    TUNING_NOISE = "tuning noise"

    # Stratified subsets. The purpose of a subset follows SUBSET.
    SUBSET = "subset"
    TRAIN = "train"
    VAL = "val"
    TEST = "test"
    HELD_OUT = "held out"
    CALIBRATION = "calibration"
    CURVES = "curves"
    STATISTICS = "statistics"
    SHIFT = "shift"
    OOD = "ood"
    IMPORTED_WEIGHTS_CHECK = "imported weights check"


def derive_seed(*names: str | int) -> int:
    """Hash `names` to a 60-bit seed that is the same in every process."""
    return int(compute_digest(*names)[:15], 16)


def create_rng(*names: str | int) -> np.random.Generator:
    """Create a NumPy generator seeded by `names`. Its samples do not depend on the device."""
    return np.random.default_rng(derive_seed(*names))
