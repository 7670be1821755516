from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from uq_bench.api import scoring
from uq_bench.core.digests import compute_digest
from uq_bench.evaluation.per_sample import compute_per_sample_results
from uq_bench.evaluation.prediction_files.pairing import compute_pairing
from uq_bench.evaluation.prediction_files.predictions import SplitRows
from uq_bench.records.run import TEST_KEY
from uq_bench.report.collect import collect_runs
from uq_bench.report.comparisons import MetricColumn
from uq_bench.report.groups import group_runs

ROW_COUNT = 300
LABELS = np.repeat(np.arange(3), ROW_COUNT // 3)
FILES = np.array([f"{label}/image{index % 100}.png" for index, label in enumerate(LABELS)])
FILE_ORDER = np.arange(ROW_COUNT)


def draw_logits(generator):
    return generator.normal(size=(ROW_COUNT, 3)) + 1.5 * np.eye(3)[LABELS]


def shuffle_within_classes(generator):
    return np.lexsort((generator.random(ROW_COUNT), LABELS))


def pair_rows(logits, order=FILE_ORDER, names=None):
    """Return the fingerprint and the NLL of each row, as stored for a file whose rows are in `order`."""
    results = compute_per_sample_results(logits[order], {}, LABELS[order], "")
    name_columns = [] if names is None else [np.asarray(names, str)[order].tolist()]
    pairing = compute_pairing(SplitRows("test", FILE_ORDER, LABELS[order]), name_columns, results)
    return pairing.fingerprint, results["nll"][pairing.order].tolist()


LOGITS = draw_logits(np.random.default_rng(0))
SHUFFLED_ORDER = np.random.default_rng(1).permutation(ROW_COUNT)


@pytest.mark.parametrize(
    "names",
    [
        FILES,
        [f"/data/val/{name}" for name in FILES],
        ["D:\\val\\" + name.replace("/", "\\") for name in FILES],
        [Path(name).name for name in FILES],
        [Path(name).stem for name in FILES],
    ],
)
def test_named_rows_are_paired_in_any_order_and_path_style(names):
    assert pair_rows(LOGITS, SHUFFLED_ORDER, names) == pair_rows(LOGITS, names=FILES)


def test_directories_identify_images_whose_file_names_are_equal():
    names = [f"patient{index}/scan.png" for index in range(ROW_COUNT)]
    absolute_names = [f"/data/{name}" for name in names]
    assert pair_rows(LOGITS, SHUFFLED_ORDER, absolute_names) == pair_rows(LOGITS, names=names)


def test_named_rows_are_paired_whatever_the_order_of_the_class_columns():
    names = [f"image{index}.png" for index in range(ROW_COUNT)]
    results = compute_per_sample_results(LOGITS[:, ::-1], {}, 2 - LABELS, "")
    pairing = compute_pairing(SplitRows("test", FILE_ORDER, 2 - LABELS), [names], results)
    fingerprint, nll = pair_rows(LOGITS, names=names)
    assert pairing.fingerprint == fingerprint
    assert results["nll"][pairing.order] == pytest.approx(nll)


def test_different_images_with_equal_labels_are_not_paired():
    other_files = np.strings.replace(FILES, "image", "photo")
    assert pair_rows(LOGITS, names=FILES)[0] != pair_rows(LOGITS, names=other_files)[0]


@pytest.mark.parametrize("names", [None, FILE_ORDER + 1, ["val"] * ROW_COUNT, [""] * ROW_COUNT])
def test_rows_without_image_names_keep_their_order_and_fingerprint(names):
    expected_nll = compute_per_sample_results(LOGITS, {}, LABELS, "")["nll"].tolist()
    assert pair_rows(LOGITS, names=names) == (compute_digest(ROW_COUNT, LABELS), expected_nll)


def test_row_numbers_restore_the_order():
    assert pair_rows(LOGITS, SHUFFLED_ORDER, FILE_ORDER) == pair_rows(LOGITS)


ORDERS = {
    "random": lambda logits, generator: shuffle_within_classes(generator),
    "by_loss": lambda logits, _: np.lexsort(
        (compute_per_sample_results(logits, {}, LABELS, "")["nll"], LABELS)
    ),
    "errors_first": lambda logits, _: np.lexsort((logits.argmax(1) == LABELS, LABELS)),
}


@pytest.mark.parametrize("order_name", ORDERS)
def test_interval_covers_the_true_difference_for_unnamed_files_of_different_images(order_name):
    generator, trial_count, miss_count = np.random.default_rng(0), 300, 0
    for _ in range(trial_count):
        models = [draw_logits(generator) for _ in range(2)]
        first, second = (pair_rows(logits, ORDERS[order_name](logits, generator))[1] for logits in models)
        differences = np.subtract(first, second)
        miss_count += abs(differences.mean()) > 1.96 * differences.std(ddof=1) / np.sqrt(ROW_COUNT)
    assert miss_count / trial_count < 0.08


@pytest.mark.parametrize("suffix", ["csv", "npz"])
def test_report_gives_the_same_interval_for_any_row_order(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(scoring, "build_report", str)

    def score_model(directory, name, logits, order, suffix):
        path = tmp_path / f"{name}.{suffix}"
        if suffix == "csv":
            pd.DataFrame(logits).assign(file=FILES, label=LABELS).iloc[order].to_csv(path, index=False)
        else:
            np.savez(path, logits=logits[order], labels=LABELS[order], files=FILES[order])
        scoring.score_file(path, "logits", [], None, tmp_path / directory / name, "")

    def compute_difference(directory, order):
        score_model(directory, "first", LOGITS, FILE_ORDER, "csv")
        score_model(directory, "second", LOGITS + 0.05 * np.eye(3)[LABELS], order, suffix)
        [group] = group_runs(collect_runs([tmp_path / directory]).finished)
        [test_result] = MetricColumn(group, TEST_KEY, "nll").compare_with(group.entries[0]).values()
        return test_result

    test_result = compute_difference("shuffled", shuffle_within_classes(np.random.default_rng(2)))
    assert test_result == compute_difference("aligned", FILE_ORDER)
    assert test_result.is_significant
