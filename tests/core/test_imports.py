import gc
import subprocess
import sys

import pytest

from uq_bench.core.imports import preload_module


def test_gc_is_reenabled_after_successful_or_failed_import():
    assert preload_module("json").loads("1") == 1 and gc.isenabled()
    with pytest.raises(ImportError):
        preload_module("no_such_module")
    assert gc.isenabled()


def test_nothing_is_printed_at_exit_after_torch_was_preloaded():
    program = "from uq_bench.core.imports import preload_module; preload_module('uq_bench.launch.sweep')"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr == ""
