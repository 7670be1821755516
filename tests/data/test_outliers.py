import numpy as np
import pytest

from uq_bench.core.cache import compute_uncached
from uq_bench.core.errors import UserError
from uq_bench.data.module import split_holdout
from uq_bench.data.ood import create_noise_split, create_ood_split
from uq_bench.data.outliers import SEEN_SUFFIX, exclude_training_outliers, load_training_outliers
from uq_bench.data.splits import NoiseSplit


@pytest.fixture
def task(make_task):
    return make_task({"train": 40, "test": 12}, (1, 4, 4))


def test_task_images_are_excluded_from_outliers(task, make_split, read_pixels, get_image_set):
    pool = make_split(10, task.shape)
    pool.images.pixels[:3] = [read_pixels(split)[0] for split in (task.train, task.val, task.test)]
    outliers = load_training_outliers(create_ood_split("pool", pool, task), task)
    assert get_image_set(outliers) == get_image_set(pool.select_subset(np.arange(3, 10)))


def test_pool_of_mostly_task_images_raises_user_error(task):
    with pytest.raises(UserError, match="are sample's own images"):
        load_training_outliers(create_ood_split("pool", task.train, task), task)


@pytest.mark.parametrize("shape", [(1, 4, 4), (3, 9, 7)])
@pytest.mark.parametrize("same_origin", [False, True])
def test_training_outliers_and_ood_split_are_disjoint(shape, same_origin, task, make_split, get_image_set):
    pool = make_split(40, shape)
    outliers = load_training_outliers(create_ood_split("pool", split_holdout(pool, "train"), task), task)

    scored = exclude_training_outliers(
        create_ood_split("pool", pool, task), outliers, same_origin, compute_uncached
    )

    assert (len(outliers), len(scored), scored.name) == (30, 10, f"ood/pool{SEEN_SUFFIX}")
    assert not get_image_set(outliers) & get_image_set(scored)


def test_disjoint_ood_split_gets_suffix_only_with_same_origin(task, make_split):
    outliers = load_training_outliers(create_ood_split("pool", make_split(10), task), task)
    other = create_ood_split("other", make_split(10, seed=1), task)
    assert exclude_training_outliers(other, outliers, False, compute_uncached) is other
    suffixed = exclude_training_outliers(other, outliers, True, compute_uncached)
    assert (suffixed.name, suffixed.fingerprint) == (f"ood/other{SEEN_SUFFIX}", other.fingerprint)


def test_ood_split_of_only_training_outliers_raises_user_error(task, make_split):
    pool = create_ood_split("pool", make_split(10), task)
    with pytest.raises(UserError, match="Every image of ood/pool"):
        exclude_training_outliers(pool, load_training_outliers(pool, task), True, compute_uncached)


def test_training_noise_differs_from_ood_noise(task, read_floats):
    pool = NoiseSplit("training noise", task.shape, 50)
    trained = read_floats(load_training_outliers(pool, task))
    assert (trained - read_floats(pool)).abs().max() <= 0.501 / 255
    assert (trained[:, None] - read_floats(create_noise_split(task, 50, far=False))).abs().amax(
        (2, 3, 4)
    ).min() > 0.1
