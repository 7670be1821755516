import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import log_softmax, softmax

from uq_bench import metrics
from uq_bench.api import scoring
from uq_bench.cli import main
from uq_bench.core.errors import UserError
from uq_bench.records.run import RunRecord
from uq_bench.report.collect import collect_runs
from uq_bench.report.groups import group_runs

NAMES = ["cat", "dog", "fox"]
UNSORTED_NAMES = ["fox", "cat", "dog"]
NUMBERED, WNIDS = ["c0", "c1", "c2"], ["n01440764", "n02102040", "n02979186"]
LOGITS = np.random.default_rng(0).normal(0, 2, (30, 3))
PROBS, LABELS = softmax(LOGITS, axis=1), np.arange(20) % 3
SPLITS = ["test"] * 20 + ["ood/cars"] * 10
EXPECTED = {
    "accuracy": metrics.accuracy(PROBS[:20], LABELS),
    "nll": metrics.nll(PROBS[:20], LABELS),
    "ece": metrics.ece(PROBS[:20], LABELS),
    "auroc": metrics.auroc(-PROBS[:20].max(1), -PROBS[20:].max(1)),
}


def create_frame(values=PROBS, columns=NAMES, labels=LABELS):
    return pd.DataFrame(values, columns=columns).assign(label=pd.Series(labels), split=SPLITS)


def create_ranked_frame(values, prefix="prob", stems=("index",), labels=LABELS, rank_count=3):
    """Create the columns of timm's inference.py with --results-separate-col."""
    indices = np.argsort(-values)
    groups = {"index": indices, "label": np.take(UNSORTED_NAMES, indices), prefix: -np.sort(-values)}
    columns = {f"{stem}_{k}": groups[stem][:, k] for stem in (*stems, prefix) for k in range(rank_count)}
    return pd.DataFrame(columns).assign(label=pd.Series(labels), split=SPLITS)


def write_npz(path, **arrays):
    with path.open("wb") as file:
        np.savez(file, allow_pickle=False, **{"labels": np.r_[LABELS, [-1] * 10], "split": SPLITS} | arrays)


def read_metrics(directory):
    values = pd.read_csv(directory / "results.csv").groupby("metric").value.first()
    return {name: values[name] for name in EXPECTED}


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs `uq-bench score` without the report, whose figures dominate the run time."""
    monkeypatch.setattr(scoring, "build_report", str)

    def run_score(write, *flags):
        write(tmp_path / "input")
        return main(["score", str(tmp_path / "input"), "--out", str(tmp_path / "out"), *flags])

    return run_score


def create_text_writer(content, encoding="utf-8"):
    return lambda path: path.write_bytes(content.encode(encoding))


EXCEL = create_frame().to_csv(sep=";", decimal=",", index=False, lineterminator="\r\n")
VALID_FILES = {
    "pandas": (create_frame().to_csv, "--probs"),
    "european_excel": (
        create_text_writer(f"sep=;\r\nModel 3;;;;\r\n{EXCEL};;;;\r\n", "utf-8-sig"),
        "--probs",
    ),
    "tabs_and_names": (
        create_text_writer(create_frame(labels=np.take(NAMES, LABELS)).to_csv(sep="\t")),
        "--probs",
    ),
    "prefixed": (create_frame(LOGITS, [f"logit_{name}" for name in NAMES], np.take(NAMES, LABELS)).to_csv,),
    "numbered_out_of_order": (create_frame(PROBS[:, ::-1], ["prob2", "prob1", "prob0"]).to_csv,),
    "numbered_from_one": (create_frame(columns=[1, 2, 3], labels=LABELS + 1).to_csv, "--probs"),
    "per_cent": (create_frame(np.char.mod("%.8f%%", 100 * PROBS)).to_csv, "--probs"),
    "other_columns": (create_frame(LOGITS).assign(file="a.png", age=3).to_csv, "--logits", "--ignore", "age"),
    "upper_case": (
        create_frame(columns=["CAT", "DOG", "FOX"], labels=np.take(NAMES, LABELS)).to_csv,
        "--probs",
    ),
    "stated_beside_others": (create_frame(LOGITS, ["logit0", "logit1", "logit2"]).assign(top=0.5).to_csv,),
    "logits_beside_probs": (
        create_frame(
            np.c_[LOGITS, PROBS[::-1]], [f"{kind}_{k}" for kind in ("logit", "prob") for k in range(3)]
        ).to_csv,
        "--logits",
    ),
    "numbered_names": (create_frame(columns=NUMBERED, labels=np.take(NUMBERED, LABELS)).to_csv, "--probs"),
    "numbered_names_by_index": (create_frame(PROBS[:, ::-1], NUMBERED[::-1]).to_csv, "--probs"),
    "numbered_names_with_gaps": (
        create_frame(columns=["c1", "c3", "c5"], labels=2 * LABELS + 1).to_csv,
        "--probs",
    ),
    "wnids": (create_frame(LOGITS, WNIDS, np.take(WNIDS, LABELS)).to_csv, "--logits"),
    "wnids_by_index": (create_frame(LOGITS, WNIDS).to_csv, "--logits"),
    "prefixed_wnids": (
        create_frame(LOGITS, [f"logit_{name}" for name in WNIDS], np.take(WNIDS, LABELS)).to_csv,
    ),
    "negative_class": (create_frame(columns=["prob_-1", "prob_0", "prob_1"], labels=LABELS - 1).to_csv,),
    "classes_named_as_metadata": (create_frame(LOGITS, ["file", "target", "fox"]).to_csv, "--logits"),
    "equivalent_label_columns": (
        create_frame().assign(target=pd.Series(np.take(NAMES, LABELS))).to_csv,
        "--probs",
    ),
    "ranked_with_indices": (create_ranked_frame(PROBS).to_csv,),
    "ranked_logits": (create_ranked_frame(LOGITS, "logit").to_csv,),
    "ranked_with_indices_and_names": (create_ranked_frame(PROBS, stems=["index", "label"]).to_csv,),
    "ranked_with_named_labels": (
        create_ranked_frame(PROBS, stems=["index", "label"], labels=np.take(UNSORTED_NAMES, LABELS)).to_csv,
    ),
    "one_hot_labels": (
        create_frame(
            np.c_[PROBS, np.eye(3)[np.arange(30) % 3]], [f"{s}_{k}" for s in ("prob", "y") for k in range(3)]
        ).to_csv,
    ),
    "npz_bytes": (
        lambda path: write_npz(path, logits=LOGITS, classes=np.array([b"cat", b"dog", "föx".encode()])),
    ),
    "text_column": (create_frame(LOGITS).assign(remarks=["", "blurred"] * 15).to_csv, "--logits"),
    "npz_logits": (lambda path: write_npz(path, logits=LOGITS),),
    "npz_probs": (lambda path: write_npz(path, probs=PROBS.astype("f4"), classes=NAMES), "--probs"),
}
INVALID_FILES = {
    "Add --logits or --probs": (create_text_writer("label,a,b\n0,.5,.5"),),
    "Line 4: probabilities must be 0 or more": (
        create_text_writer("label,a,b\n0,.5,.5\n\n1,.5,.6"),
        "--probs",
    ),
    "Line 3: a value is missing or NaN": (create_text_writer("label,a,b\n0,1,2\n0,nan,2"), "--logits"),
    "Line 2: a value is missing": (create_text_writer("label,a,b\n0,1"), "--logits"),
    "Line 2: the label '2' is not one of the classes": (create_text_writer("label,a,b\n2,1,2"), "--logits"),
    "the label '0' is not one of the classes, which are 1, 2": (
        create_text_writer("label,p1,p2\n0,1,2"),
        "--logits",
    ),
    "need a split such as ood/svhn": (create_text_writer("label,a,b\n,1,2"), "--logits"),
    "Line 2: 'x' under 'c' is not a number": (create_text_writer("label,a,b,c\n0,1,2,x"), "--logits"),
    "one decimal mark": (create_text_writer("label;a;b\n0;1,234;2.5"), "--logits"),
    "Line 2 has 5 cells": (create_text_writer("label,a,b\n0,0,5,0,5"), "--probs"),
    "the largest logit is infinite": (create_text_writer("label,a,b\n0,inf,2"), "--logits"),
    "Use --probs": (create_text_writer("label,a,b\n0,.5,.5"), "--logits"),
    "two columns named 'a'": (create_text_writer("label,a,a\n0,1,2"), "--logits"),
    "no header with a column named 'label'": (create_text_writer("0,1,2"), "--logits"),
    "at least one row": (create_text_writer("label,a,b\n"), "--logits"),
    "No row has the split 'test'": (create_text_writer("label,split,a,b\n0,val,1,2"), "--logits"),
    "'guess' holds whole numbers": (create_frame(LOGITS).assign(guess=LOGITS.argmax(1)).to_csv, "--logits"),
    "Line 3: the split 'test.' looks like": (
        create_text_writer("label,split,a,b\n0,test,1,2\n0,test.,1,2"),
        "--logits",
    ),
    "prob_0, prob_1, prob_2 may be ranks": (create_ranked_frame(PROBS, stems=[]).to_csv,),
    "0, 1, 2 may be ranks": (lambda path: write_npz(path, probs=-np.sort(-PROBS)),),
    "only the top 2 of at least 3 classes": (create_ranked_frame(LOGITS, "logit", rank_count=2).to_csv,),
    "'0' is not one of the classes, which are cat": (
        create_ranked_frame(PROBS, stems=["label"]).assign(label="0").to_csv,
    ),
    "Line 2: the ranked columns must name each": (
        create_text_writer("label,index_0,index_1,prob_0,prob_1\n0,1,1,.6,.4"),
    ),
    "never below 0.5": (create_frame(np.maximum(PROBS[:, 0], 1 - PROBS[:, 0]), ["prob"], LABELS % 2).to_csv,),
    "as timm writes with --topk 1": (create_text_writer("label,index,logit\n0,0,2.5\n1,1,-.5\n1,0,1.5"),),
    "No label refers to 'loss'": (create_frame(LOGITS).assign(loss=PROBS[:, 0]).to_csv, "--logits"),
    "one of the columns age, cat, dog, fox": (
        create_frame(np.c_[PROBS[:, 0], LOGITS], ["age", *NAMES]).to_csv,
        "--logits",
    ),
    "No label refers to 'logit_max'": (
        create_frame(np.c_[LOGITS, LOGITS.max(1)], [f"logit_{name}" for name in (*NAMES, "max")]).to_csv,
    ),
    "'age' may not be a class": (
        create_frame(LOGITS[:, :2], ["logit", "age"], LABELS % 2).to_csv,
        "--logits",
    ),
    "Select one with --logits or --probs": (
        create_text_writer("label,logit_0,logit_1,prob_0,prob_1\n0,1,1,.5,.5"),
    ),
    "'label' and 'y_true' disagree": (
        create_text_writer("label,y_true,prob_0,prob_1\n0,0,.6,.4\n0,1,.7,.3"),
    ),
    "'crane' names more than one class": (
        lambda path: write_npz(path, probs=PROBS, classes=["crane", "crane", "fox"], labels=["crane"] * 30),
    ),
    "'train' under 'subset' is not a number": (
        create_frame().assign(subset=["train", "test"] * 15).to_csv,
        "--probs",
    ),
    "CSV UTF-8": (create_text_writer("label,a,b\n0,1,2", "utf-16"), "--logits"),
    "calls its numbers logits": (lambda path: write_npz(path, logits=LOGITS), "--probs"),
    "Row 0 (from 0): probabilities": (lambda path: write_npz(path, probs=LOGITS),),
    "labels has the shape (20,)": (lambda path: write_npz(path, probs=PROBS, labels=LABELS),),
    "one of logits and probs": (lambda path: write_npz(path, outputs=PROBS),),
}


@pytest.mark.parametrize("form", VALID_FILES)
def test_all_file_formats_give_equal_metrics(run, tmp_path, form):
    assert run(*VALID_FILES[form]) == 0
    assert read_metrics(tmp_path / "out") == pytest.approx(EXPECTED, abs=1e-6)


@pytest.mark.parametrize("message", INVALID_FILES)
def test_invalid_file_error_names_cause(run, tmp_path, capsys, message):
    assert run(*INVALID_FILES[message]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


@pytest.mark.parametrize(("column", "flag"), [(f"{np.log(4)}", "--logits"), ("0.8", "--probs")])
def test_single_column_is_positive_class_of_binary_task(run, tmp_path, column, flag):
    assert run(create_text_writer(f"label,y\n1,{column}"), flag) == 0
    assert pd.read_csv(tmp_path / "out/results.csv").set_index("metric").value["nll"] == pytest.approx(
        -np.log(0.8)
    )


def test_report_compares_scored_files_with_infinite_nll(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    create_frame().to_csv("soft.csv")
    create_frame(np.eye(3)[PROBS.argmax(1)]).to_csv("hard.csv")
    with monkeypatch.context() as patch:
        patch.setattr(scoring, "build_report", str)
        assert main(["score", "soft.csv", "--probs"]) == 0
    assert main(["score", "hard.csv", "--probs"]) == 0
    assert read_metrics(tmp_path / "outputs/scored/hard")["nll"] == np.inf
    assert "hard" in (tmp_path / "outputs/scored/hard/report/index.html").read_text()

    capsys.readouterr()
    assert main(["report", "outputs/scored"]) == 0
    assert f"{EXPECTED['nll']:.3f}"[:-1] in capsys.readouterr().out


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(scoring, "build_report", str)
    return tmp_path


def read_accuracy(directory):
    return pd.read_csv(Path(directory, "results.csv")).groupby("metric").value.first()["accuracy"]


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def list_row_labels(directory):
    [group] = group_runs(collect_runs([Path(directory)]).finished)
    return [result.label for result in group.entries]


def write_two_models():
    for name, values in {"resnet": PROBS, "vit": PROBS[:, ::-1]}.items():
        Path(name).mkdir()
        create_frame(values).to_csv(f"{name}/predictions.csv")


@pytest.mark.parametrize(
    ("logits", "columns"),
    [(LOGITS, NAMES), (-np.sort(-LOGITS), ["logit_0", "logit_1", "logit_2"])],
    ids=["class_without_labels", "descending_rows"],
)
def test_trust_header_accepts_ambiguous_columns(working_directory, logits, columns):
    create_frame(logits, columns, LABELS % 2).to_csv("model.csv")
    arguments = (Path("model.csv"), "logits", [], None, None, "")
    with pytest.raises(UserError, match="--trust-header"):
        scoring.score_file(*arguments)
    scoring.score_file(*arguments, trust_header=True)
    assert read_accuracy("outputs/scored/model") == np.mean(logits[:20].argmax(1) == LABELS % 2)


@pytest.mark.parametrize(
    ("logits", "columns"),
    [
        (log_softmax(LOGITS, axis=1), NAMES),
        (LOGITS, [f"logit_{name}" for name in NAMES]),
        (LOGITS, NUMBERED),
        (np.tile([3.5, 2.5, 1.5], (30, 1)), NUMBERED),
    ],
    ids=["log_probabilities", "prefixed", "numbered", "constant_predictor"],
)
def test_class_without_labels_is_accepted_if_columns_are_unambiguous(working_directory, logits, columns):
    create_frame(logits, columns, LABELS % 2).to_csv("model.csv")
    assert main(["score", "model.csv", "--logits"]) == 0
    assert read_accuracy("outputs/scored/model") == np.mean(logits[:20].argmax(1) == LABELS % 2)


def test_truncated_npz_file_is_reported_as_truncated(working_directory, capsys):
    path = Path("model.npz")
    write_npz(path, probs=PROBS)
    path.write_bytes(path.read_bytes()[:-50])
    assert main(["score", "model.npz"]) == 2
    assert "truncated" in capsys.readouterr().err


def test_object_array_of_file_names_is_not_unpickled(working_directory):
    np.savez("model.npz", probs=PROBS[:20], labels=LABELS, files=np.array(["a.png"] * 20, object))
    assert main(["score", "model.npz"]) == 0
    assert read_accuracy("outputs/scored/model") == pytest.approx(EXPECTED["accuracy"])


@pytest.mark.parametrize("suffix", ["csv", "npz"])
def test_peak_memory_is_close_to_one_copy_of_the_values(working_directory, monkeypatch, suffix):
    monkeypatch.setattr("uq_bench.evaluation.prediction_files.predictions.CHUNK_VALUE_COUNT", 2**13)
    monkeypatch.setattr("uq_bench.evaluation.prediction_files.table.SAMPLE_ROW_COUNT", 10)
    monkeypatch.setattr(scoring, "write_run_files", lambda *arguments: None)
    generator = np.random.default_rng(0)
    logits, labels = generator.normal(size=(1000, 400)).round(4), generator.integers(400, size=1000)
    if suffix == "csv":
        pd.DataFrame(logits).assign(label=labels).to_csv("model.csv")
    else:
        np.savez("model.npz", logits=logits, labels=labels)
    tracemalloc.start()
    try:
        assert main(["score", f"model.{suffix}", "--logits"]) == 0
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 1.75 * logits.nbytes
    results = {result.metric: result.value for result in RunRecord.read(Path("outputs/scored/model")).results}
    assert results["nll"] == pytest.approx(metrics.nll(softmax(logits, axis=1), labels))


def test_files_of_the_same_name_keep_separate_runs(working_directory):
    write_two_models()
    for name in ("resnet", "vit", "./resnet", "vit"):
        assert main(["score", f"{name}/predictions.csv", "--probs"]) == 0
    accuracies = [read_accuracy(path) for path in sorted(Path("outputs/scored").iterdir())]
    assert accuracies == [metrics.accuracy(probs[:20], LABELS) for probs in (PROBS, PROBS[:, ::-1])]
    assert list_row_labels("outputs/scored") == [
        f"predictions method.file={name}/predictions.csv" for name in ("resnet", "vit")
    ]


def test_equal_relative_paths_are_different_files(working_directory, monkeypatch):
    write_two_models()
    for name in ("resnet", "vit"):
        monkeypatch.chdir(working_directory / name)
        assert main(["score", "predictions.csv", "--probs", "--out", f"../scored/{name}"]) == 0
    assert len(set(list_row_labels("../scored"))) == 2
    assert main(["score", "predictions.csv", "--probs", "--out", "../scored/resnet"]) == 2


def test_run_without_recorded_source_is_replaced_only_by_its_own_file(working_directory):
    write_two_models()
    directory = Path("outputs/scored/predictions")
    assert main(["score", "resnet/predictions.csv", "--probs"]) == 0
    RunRecord.read(directory).model_copy(update={"config": {}}).write(directory)
    assert main(["score", "vit/predictions.csv", "--probs", "--out", str(directory)]) == 2
    assert main(["score", "resnet/predictions.csv", "--probs"]) == 0
    assert list(directory.parent.iterdir()) == [directory]


@pytest.mark.parametrize(
    "name", ["results.csv", "predictions.npz", "run.json", "report/index.html", "report/results.csv"]
)
def test_user_file_conflict_is_detected_before_any_write(working_directory, capsys, name):
    Path("report").mkdir()
    create_frame().to_csv(name)
    files = read_files(working_directory)
    assert main(["score", name, "--probs", "--out", "."]) == 2
    assert "--out" in capsys.readouterr().err
    assert read_files(working_directory) == files
