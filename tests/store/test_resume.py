import importlib
import os

import numpy as np
import pytest

from uq_bench.store.store import CacheMissError, ReadOnlyStore, Store, get_resume_directory

OLD, OLDER, NEW = ["state:old"], ["state:older"], ["state:new"]


def prepare_directory(store, code, identity=1):
    return store.prepare_resume_directory(store.get_entry_path("network", identity, code))


def write_checkpoint(store, code, text, modification_time=100, identity=1):
    path = prepare_directory(store, code, identity) / "last.ckpt"
    path.write_text(text)
    os.utime(path, (modification_time, modification_time))


def commit_network(store, code):
    """Return the text of the checkpoint that the entry was computed from."""

    def compute():
        paths = prepare_directory(store, code).glob("*.ckpt")
        return {"text": np.array("".join(path.read_text() for path in paths))}

    return store("network", "", 1, code, compute)["text"].item()


def test_ignore_code_resumes_the_newest_checkpoint_and_marks_the_entry_mixed(tmp_path):
    write_checkpoint(Store(tmp_path), OLD, "old", 200)
    write_checkpoint(Store(tmp_path), OLDER, "older", 100)
    write_checkpoint(Store(tmp_path), OLD, "other settings", 300, identity=2)
    directory = prepare_directory(Store(tmp_path, ignore_code=True), NEW)
    assert directory == get_resume_directory(Store(tmp_path).get_entry_path("network", 1, NEW))
    assert commit_network(Store(tmp_path, ignore_code=True), NEW) == "old"
    assert not directory.exists() and len(list(tmp_path.glob("network/*-mixed/manifest.json"))) == 1
    assert commit_network(Store(tmp_path), NEW) == ""


def test_an_ordinary_run_leaves_a_mixed_checkpoint_for_ignore_code(tmp_path):
    write_checkpoint(Store(tmp_path), OLD, "old")
    write_checkpoint(Store(tmp_path, ignore_code=True), NEW, "mixed")
    assert not list(prepare_directory(Store(tmp_path), NEW).iterdir())
    assert commit_network(Store(tmp_path, ignore_code=True), NEW) == "mixed"
    assert not Store(tmp_path).find_entry(Store(tmp_path).get_entry_path("network", 1, NEW))


def test_ignore_code_prefers_a_checkpoint_of_this_code(tmp_path):
    write_checkpoint(Store(tmp_path), NEW, "new", 100)
    write_checkpoint(Store(tmp_path), OLD, "old", 200)
    assert commit_network(Store(tmp_path, ignore_code=True), NEW) == "new"
    assert Store(tmp_path).find_entry(Store(tmp_path).get_entry_path("network", 1, NEW))


@pytest.mark.parametrize("is_finished", [False, True])
def test_other_code_is_reported_once_before_training(tmp_path, caplog, is_finished):
    write_checkpoint(Store(tmp_path), OLD, "old")
    if is_finished:
        commit_network(Store(tmp_path), OLD)
    store = Store(tmp_path)
    prepare_directory(store, NEW, identity=2)
    assert not caplog.text
    prepare_directory(store, NEW)
    assert caplog.text.count("store.ignore_code=true") == 1
    write_checkpoint(store, NEW, "new")
    assert commit_network(Store(tmp_path), NEW) == "new"
    assert caplog.text.count("store.ignore_code=true") == 1


def test_a_helper_edited_before_its_first_import_makes_the_entry_mixed(tmp_path, write_modules):
    def compute():
        (tmp_path / "helper.py").write_text("WEIGHT = 2")
        return {"weight": np.array(model.get_weight())}

    write_modules({"model.py": "def get_weight():\n import helper\n return helper.WEIGHT", "helper.py": ""})
    model, store = importlib.import_module("model"), Store(tmp_path / "store")
    entry = store.get_entry_path("network", 1, ["model"])
    assert store("network", "", 1, ["model"], compute)["weight"] == 2
    assert not store.find_entry(entry)


def test_a_read_only_store_computes_only_data_stages(tmp_path):
    store = ReadOnlyStore(tmp_path)
    with pytest.raises(CacheMissError):
        store("network", "", 1, NEW, dict)
    with pytest.raises(CacheMissError):
        prepare_directory(store, NEW)
    assert not list(tmp_path.iterdir())
    assert store("images", "", 1, [], lambda: {"count": np.array(1)})["count"] == 1
    write_checkpoint(Store(tmp_path), NEW, "new")
    assert commit_network(Store(tmp_path), NEW) == commit_network(store, NEW) == "new"
