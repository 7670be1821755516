import os
import select
import signal
import subprocess
import sys
import threading
from dataclasses import replace

import numpy as np
import pytest
import torch

from uq_bench.core.errors import UserError
from uq_bench.data.sources import source, streaming
from uq_bench.data.sources.preprocessing import ImagePreprocessor
from uq_bench.data.sources.streaming import ImageFiles

FRAMING = ImagePreprocessor((3, 6, 6), crop=0.8)
STREAMED = replace(FRAMING, random_in_training=True)


@pytest.fixture
def paths(save_image, random_pixels, monkeypatch):
    monkeypatch.setattr(streaming, "MIN_IMAGES_FOR_WORKERS", 1)
    monkeypatch.setattr(streaming, "DECODE_BATCH_SIZE", 4)
    return [save_image(f"{row}.jpg", random_pixels(20 + row, 30 - row, 3, seed=row)) for row in range(10)]


@pytest.mark.parametrize("workers", [0, 2])
def test_streaming_equals_decoding(workers, paths, storage, monkeypatch):
    decoded = storage.read_files("set", paths, FRAMING)
    np.testing.assert_array_equal(
        replace(storage, workers=workers).read_files("set", paths, FRAMING), decoded
    )
    monkeypatch.setattr(source, "MAX_DECODED_BYTES", decoded.nbytes - 1)
    files = replace(storage, workers=workers).read_files("set", paths, FRAMING)
    batches = [np.array([9, 0, 3]), np.array([4]), np.array([3, 8])]

    assert isinstance(files, ImageFiles) and files.shape == decoded.shape
    assert files.fingerprint == storage.read_files("set", paths, FRAMING).fingerprint
    for rows, pixels in zip(batches, files.stream_batches(batches), strict=True):
        np.testing.assert_array_equal(pixels, decoded[rows])


def test_random_crops_are_independent_of_workers_and_global_rng(paths):
    def sample_crops(workers, state):
        before = torch.manual_seed(state).get_state()
        pixels = torch.cat(
            list(ImageFiles(paths, STREAMED, workers).stream_batches(np.split(np.arange(10), 5), 7))
        )
        assert torch.equal(torch.get_rng_state(), before)
        return pixels

    assert torch.equal(sample_crops(workers=0, state=0), sample_crops(workers=2, state=1))


def test_workers_start_without_a_warning_while_another_thread_runs(paths, recwarn):
    timer = threading.Timer(60, int)
    timer.start()
    try:
        assert len(np.concatenate(list(ImageFiles(paths, FRAMING, 2).decode_all("Decoding")))) == 10
    finally:
        timer.cancel()
    assert not [warning for warning in recwarn if "fork" in str(warning.message)]


UNGUARDED_SCRIPT = """
import signal, sys
from pathlib import Path
import numpy as np
from uq_bench.data.sources.preprocessing import ImagePreprocessor
from uq_bench.data.sources.streaming import ImageFiles

files = ImageFiles([Path(sys.argv[1])], ImagePreprocessor((3, 6, 6)), 2)
batches = files.stream_batches([np.zeros(64, int)] * 20)
print(len(next(batches)) + len(next(batches)), flush=True)
signal.pause()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked on Linux only")
def test_workers_do_not_import_the_script_and_exit_when_the_parent_is_killed(paths, tmp_path):
    (script := tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    command = [sys.executable, script, paths[0]]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as process:
        first_line = process.stdout.readline()
        process.kill()
        # The workers inherit the pipe, so it reaches EOF when the last one exits.
        is_readable = bool(select.select([process.stdout], [], [], 60)[0])
        if not is_readable:
            os.killpg(process.pid, signal.SIGKILL)
        assert first_line == b"128\n" and is_readable and process.stdout.read() == b""


def test_streamed_fingerprint_depends_on_contents_and_preprocessing(paths, storage):
    before = [storage.read_files("set", paths, framing) for framing in (STREAMED, replace(STREAMED, crop=1))]
    paths[9].write_bytes(paths[0].read_bytes())
    assert len({files.fingerprint for files in [*before, storage.read_files("set", paths, STREAMED)]}) == 3


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("framing", [FRAMING, STREAMED])
def test_truncated_file_raises_eagerly_without_traceback(framing, workers, paths, storage):
    paths[7].write_bytes(paths[7].read_bytes()[:-50])
    with pytest.raises(UserError, match=r"^Cannot read \S+7\.jpg"):
        replace(storage, workers=workers).read_files("set", paths, framing)
