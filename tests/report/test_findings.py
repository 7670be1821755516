import numpy as np
import pytest

from uq_bench.report.findings import is_at_chance_accuracy

IMBALANCED_LABELS = np.repeat([0, 1], [190, 10])


@pytest.mark.parametrize(
    ("labels", "predicted", "expected"),
    [
        (IMBALANCED_LABELS, np.zeros(200, int), True),
        (IMBALANCED_LABELS, IMBALANCED_LABELS, False),
        (np.zeros(200, int), np.zeros(200, int), False),
    ],
    ids=["majority class", "perfect", "one class"],
)
def test_chance_accuracy_depends_on_the_class_frequencies(
    labels, predicted, expected, write_run, load_groups
):
    write_run(split_keys=[], add_columns=lambda *_: {"label": labels, "predicted": predicted})
    assert is_at_chance_accuracy(load_groups()[0].entries[0]) == expected
