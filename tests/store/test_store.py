import errno
import json
import multiprocessing
import os
import time
from itertools import count
from operator import attrgetter

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra import numpy as strategies

from uq_bench.core.cache import ChunkedArray
from uq_bench.core.errors import UserError
from uq_bench.store import entries
from uq_bench.store import store as store_module
from uq_bench.store.maintenance import prune_store
from uq_bench.store.store import Store

LARGE = np.arange(2**18, dtype=np.float64).reshape(-1, 4)


def fail_if_called():
    raise AssertionError("compute was called for a stored entry")


def get_or_compute(root, compute=lambda: {"large": LARGE, "small": np.array(3)}, identity=1, **options):
    return Store(root, **options)("stage", "name", identity, [], compute)


@given(
    strategies.arrays(strategies.floating_dtypes() | strategies.integer_dtypes(), strategies.array_shapes())
)
def test_arrays_round_trip(tmp_path_factory, array):
    root = tmp_path_factory.mktemp("store")
    get_or_compute(root, lambda: {"array": array.T, "rows": ChunkedArray(len(array), [array[:1], array[1:]])})
    stored = get_or_compute(root, fail_if_called)
    np.testing.assert_array_equal(stored["array"], array.T, strict=True)
    np.testing.assert_array_equal(stored["rows"], array, strict=True)


def test_large_arrays_are_memory_mapped_copy_on_write(tmp_path):
    large = get_or_compute(tmp_path)["large"]
    assert isinstance(large.base, np.memmap)
    large[:] = 0
    np.testing.assert_array_equal(get_or_compute(tmp_path, fail_if_called)["large"], LARGE)


@pytest.mark.parametrize("name", ["large.npy", "small.npz", "manifest.json"])
@pytest.mark.parametrize("corruption", ["flip", "truncate", "delete"])
def test_corrupt_entry_is_recomputed(tmp_path, name, corruption):
    get_or_compute(tmp_path)
    [path] = tmp_path.glob(f"stage/*/{name}")
    content = bytearray(path.read_bytes())
    content[-8] ^= 1
    path.unlink()
    if corruption != "delete":
        path.write_bytes(content if corruption == "flip" else content[: len(content) // 2])
    assert get_or_compute(tmp_path, lambda: {"fresh": np.array(1)}).keys() == {"fresh"}


def test_full_disk_leaves_no_partial_entry(tmp_path):
    def iterate_chunks():
        yield LARGE
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(OSError, match="No space"):
        get_or_compute(tmp_path, lambda: {"large": ChunkedArray(2 * len(LARGE), iterate_chunks())})
    assert not [path for path in (tmp_path / "stage").iterdir() if path.is_dir()]


def test_newer_format_is_rejected_and_not_deleted(tmp_path):
    get_or_compute(tmp_path)
    [path] = tmp_path.glob("stage/*/manifest.json")
    path.write_text(json.dumps({"format": 2}))
    with pytest.raises(UserError, match="Upgrade"):
        get_or_compute(tmp_path)
    assert path.exists()


def test_reused_entry_reports_its_cost_and_those_of_its_dependencies(tmp_path):
    image_count = [0]

    def compute_inner():
        image_count[0] += 100
        return {}

    def get_costs():
        store = Store(tmp_path, count_images=lambda: image_count[0])
        with store.track_costs() as tracker:
            store("outer", "", 1, [], lambda: store("inner", "", 1, [], compute_inner))
        return [(cost.stage, cost.images, cost.reused) for cost in tracker.costs.values()]

    assert get_costs() == [("inner", 100, False), ("outer", 0, False)]
    assert get_costs() == [("inner", 100, True), ("outer", 0, True)]


def test_entry_derived_from_another_code_digest_requires_ignore_code(tmp_path, monkeypatch):
    def get_outer(store, value):
        get_inner = lambda: store("inner", "", 1, [], lambda: {"value": np.array(value)})  # noqa: E731
        return store("outer", "", 1, [], get_inner)["value"]

    Store(tmp_path)("inner", "", 1, [], lambda: {"value": np.array("old")})
    monkeypatch.setattr(store_module, "compute_code_digest", lambda modules: "0" * 32)
    assert get_outer(Store(tmp_path, ignore_code=True), "new") == "old"
    assert get_outer(Store(tmp_path), "new") == "new"


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_lock_is_released_when_its_holder_crashes(tmp_path):
    def crash():
        time.sleep(0.3)
        os._exit(1)

    process = multiprocessing.get_context("fork").Process(target=get_or_compute, args=(tmp_path, crash))
    process.start()
    while not list(tmp_path.glob("stage/*.partial")):
        time.sleep(0.01)
    assert get_or_compute(tmp_path)["small"] == 3
    process.join()
    assert process.exitcode == 1


@pytest.mark.parametrize("ignore_code", [False, True])
@pytest.mark.parametrize("function_name", ["compute_file_digest", "np.load"])
@pytest.mark.parametrize("call_index", [0, 1])
def test_entry_pruned_during_a_read_is_recomputed(
    tmp_path, monkeypatch, ignore_code, function_name, call_index
):
    function, call_indices = attrgetter(function_name)(entries), count()

    def prune_and_call(*args, **kwargs):
        if next(call_indices) == call_index:
            assert prune_store(tmp_path, networks=False).startswith("Removed 1 ")
        return function(*args, **kwargs)

    get_or_compute(tmp_path)
    monkeypatch.setattr(f"{entries.__name__}.{function_name}", prune_and_call)
    arrays = get_or_compute(tmp_path, ignore_code=ignore_code)
    assert next(call_indices) > call_index + 1 and arrays["small"] == 3
    np.testing.assert_array_equal(arrays["large"], LARGE)


def test_a_users_file_in_an_entry_survives_pruning_and_recomputation(tmp_path):
    get_or_compute(tmp_path)
    [manifest] = tmp_path.glob("stage/*/manifest.json")
    user_file = manifest.with_name("mine.npy")
    user_file.write_text("user's content")
    assert get_or_compute(tmp_path, fail_if_called).keys() == {"large", "small"}
    for _ in range(2):
        prune_store(tmp_path, networks=True)
        assert list(manifest.parent.iterdir()) == [user_file]
    get_or_compute(tmp_path)
    assert get_or_compute(tmp_path, fail_if_called).keys() == {"large", "small"}
    assert user_file.read_text() == "user's content"


def test_file_system_without_flock_is_rejected(tmp_path, monkeypatch):
    def raise_unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", raise_unsupported)
    with pytest.raises(UserError, match="does not support flock"):
        get_or_compute(tmp_path, fail_if_called)
