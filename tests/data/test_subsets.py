import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from uq_bench.data.subsets import split_stratified


@st.composite
def draw_pool(draw):
    """Draw rows of a shuffled, unbalanced dataset, its labels, and a subset size."""
    sizes = draw(st.lists(st.integers(1, 60), min_size=1, max_size=12))
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    labels = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    rows = np.flatnonzero(rng.random(len(labels)) < 0.8)
    return rows, labels, draw(st.integers(0, len(rows)))


@given(draw_pool())
def test_rows_are_partitioned_and_subsets_are_nested(pool):
    rows, labels, count = pool
    selected, remaining = split_stratified(rows, labels, count, "val")
    assert len(selected) == count and sorted([*selected, *remaining]) == rows.tolist()
    assert set(split_stratified(rows, labels, count // 2, "val")[0]) <= set(selected)


@given(draw_pool())
def test_class_fractions_are_equal_up_to_rounding(pool):
    rows, labels, count = pool
    names, sizes = np.unique(labels[rows], return_counts=True)
    counts = (labels[split_stratified(rows, labels, count, "val")[0], None] == names).sum(0)
    assert ((counts - 0.5) / sizes).max(initial=-1) <= ((counts + 0.5) / sizes).min(initial=2)


@given(classes=st.integers(1, 20), size=st.integers(1, 30), share=st.floats(0, 1))
def test_balanced_classes_stay_balanced(classes, size, share):
    labels = np.arange(classes).repeat(size)
    selected, _ = split_stratified(np.arange(len(labels)), labels, round(share * len(labels)), "val")
    assert np.ptp(np.bincount(labels[selected], minlength=classes)) <= 1


def test_small_subset_covers_the_label_range():
    selected, _ = split_stratified(np.arange(1000), np.arange(1000), 200, "val")
    assert np.bincount(selected // 250, minlength=4).min() > 30


def test_subset_is_deterministic_per_purpose():
    def select_rows(purpose):
        return split_stratified(np.arange(100), np.arange(100) % 2, 10, purpose)[0].tolist()

    assert select_rows("val") == select_rows("val") != select_rows("test")
