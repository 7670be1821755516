import os

import numpy as np
import pytest

from uq_bench.core.digests import compute_digest, compute_file_digest, compute_listing_digest
from uq_bench.core.errors import UserError


def test_distinct_inputs_have_distinct_digests():
    zeros = np.zeros(6, np.uint8)
    arrays = [zeros, zeros.reshape(2, 3), zeros.view(np.int8), zeros + 1, zeros[:0], np.zeros((0, 3))]
    settings = [("ab", "c"), ("a", "bc"), (1, 2), (12,), ("12",), ([1, 2],), (None,), ()]
    cases = [*((array,) for array in arrays), *settings]
    assert len({compute_digest(*parts) for parts in cases}) == len(cases)


def test_digest_ignores_strides_and_key_order():
    array = np.arange(6).reshape(2, 3)
    assert compute_digest(array) == compute_digest(np.asfortranarray(array))
    assert compute_digest({"a": 1, "b": 2}) == compute_digest({"b": 2, "a": 1})


def test_file_digest_depends_only_on_content(tmp_path):
    for name, text in {"a": "same", "b": "same", "c": "sane"}.items():
        (tmp_path / name).write_text(text)
    assert (
        compute_file_digest(tmp_path / "a")
        == compute_file_digest(tmp_path / "b")
        != compute_file_digest(tmp_path / "c")
    )


def test_listing_digest_detects_edit_with_same_size_and_mtime(tmp_path):
    path = tmp_path / "image"
    path.write_text("same")
    before, stat = compute_listing_digest([path]), path.stat()
    assert compute_listing_digest([path]) == before

    while path.stat().st_ctime_ns == stat.st_ctime_ns:  # the file system's clock is coarse
        path.write_text("sane")
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert compute_listing_digest([path]) != before


def test_dangling_symlink_error_names_the_path(tmp_path):
    (tmp_path / "link.png").symlink_to(tmp_path / "gone.png")
    with pytest.raises(UserError, match=r"link\.png"):
        compute_listing_digest([tmp_path / "link.png"])
