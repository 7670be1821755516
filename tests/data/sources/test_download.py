import errno
import hashlib
import io
import tarfile
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import repeat
from pathlib import Path
from threading import Event, Thread
from unittest.mock import Mock

import numpy as np
import pytest
from torchvision import datasets
from torchvision.datasets.utils import calculate_md5

from uq_bench.core.errors import UserError
from uq_bench.data.sources import download, transfer
from uq_bench.data.sources.download import RemoteFile
from uq_bench.data.sources.mnist import Mnist
from uq_bench.data.sources.source import Storage

PREFIX_BYTES = 1024


class Handler(BaseHTTPRequestHandler):
    """Applies the next of `server.faults` to each request. A truncated response has `PREFIX_BYTES` bytes."""

    def do_GET(self):
        fault, body = next(self.server.faults, None), self.server.files[self.path]
        offset = int(self.headers.get("Range", "0").removeprefix("bytes=").removesuffix("-"))
        self.server.requests.append(self.path)
        self.server.offsets.append(offset)
        if isinstance(fault, int) or offset >= len(body):
            self.send_error(fault or 416)
            return
        is_range = offset > 0 and self.server.supports_ranges
        body = body[offset:] if is_range else body
        self.send_response(206 if is_range else 200)
        if fault != "disconnect without length":
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write({None: body, "corrupt": body[::-1]}.get(fault, body[:PREFIX_BYTES]))
        if fault == "stall":
            self.server.closing.wait()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(transfer, "INITIAL_BACKOFF_SECONDS", 0)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.offsets, server.closing = {}, [], [], Event()
        server.faults, server.supports_ranges = iter([]), True
        server.url = f"http://127.0.0.1:{server.server_port}/"
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.closing.set()
        server.shutdown()


@pytest.fixture
def remote(server, tmp_path):
    archive, member = io.BytesIO(), tarfile.TarInfo("set/images")
    member.size = 6
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.addfile(member, io.BytesIO(b"pixels"))
    body = server.files["/set.tar"] = archive.getvalue()
    return RemoteFile(f"{server.url}set.tar", hashlib.md5(body).hexdigest(), tmp_path / "new" / "set.tar")


def list_sibling_names(remote):
    return sorted(path.name for path in remote.path.parent.glob("*") if path.suffix != ".lock")


def test_concurrent_calls_download_and_extract_once(remote, server):
    with ThreadPoolExecutor(3) as pool:
        [directory] = set(pool.map(lambda _: remote.unpack("set", allow_download=True), range(3)))
    assert (directory / "images").read_bytes() == b"pixels"
    assert server.requests == ["/set.tar"] and list_sibling_names(remote) == ["set", "set.tar"]

    remote.path.unlink()
    assert remote.unpack("set", allow_download=False) == directory


@pytest.mark.parametrize(
    ("faults", "expected_offsets"),
    [
        (["stall"], [0, PREFIX_BYTES]),
        (["disconnect"] * 8, [index * PREFIX_BYTES for index in range(9)]),
        ([503, 429, "disconnect", 500], [0, 0, 0, PREFIX_BYTES, PREFIX_BYTES]),
        (["disconnect without length"], [0, 0]),
        (["corrupt"], [0, 0]),
    ],
)
def test_download_recovers_from_transient_faults(faults, expected_offsets, remote, server, monkeypatch):
    monkeypatch.setattr(transfer, "TIMEOUT_SECONDS", 1 if "stall" in faults else 30)
    server.faults = iter(faults)
    assert remote.fetch(allow_download=True).read_bytes() == server.files["/set.tar"]
    assert server.offsets == expected_offsets and list_sibling_names(remote) == ["set.tar"]


@pytest.mark.parametrize(
    ("fault", "expected_cause", "expected_request_count"),
    [(404, "404", 1), (503, "503", 5), ("corrupt", "MD5", 2), ("disconnect", "connection closed", 6)],
)
def test_persistent_fault_raises_user_error(fault, expected_cause, expected_request_count, remote, server):
    server.faults, server.supports_ranges = repeat(fault), False
    with pytest.raises(UserError, match=rf"^set\.tar is missing \(.*{expected_cause}") as error:
        remote.fetch(allow_download=True)
    assert f"Get it from {remote.url} and put it in {remote.path.parent}," in str(error.value)
    assert len(server.requests) == expected_request_count and not remote.path.exists()


@pytest.mark.parametrize("supports_ranges", [True, False])
def test_next_command_resumes_failed_download(supports_ranges, remote, server):
    server.faults, server.supports_ranges = iter(["disconnect", *[503] * 5]), supports_ranges
    with pytest.raises(UserError, match="the same command resumes it"):
        remote.fetch(allow_download=True)
    server.offsets.clear()
    assert remote.fetch(allow_download=True).read_bytes() == server.files["/set.tar"]
    assert server.offsets == [PREFIX_BYTES] and list_sibling_names(remote) == ["set.tar"]


@pytest.mark.parametrize(("contents", "expected_request_count"), [("complete", 1), ("short", 2), ("long", 2)])
def test_existing_partial_file_is_verified(contents, expected_request_count, remote, server):
    body = server.files["/set.tar"]
    remote.path.parent.mkdir()
    partial_contents = {"complete": body, "short": b"<html>", "long": body + b"<html>"}[contents]
    remote.path.with_name("set.tar.partial").write_bytes(partial_contents)
    assert remote.fetch(allow_download=True).read_bytes() == body
    assert len(server.requests) == expected_request_count and list_sibling_names(remote) == ["set.tar"]


def test_file_system_without_flock_raises_user_error(remote, server, monkeypatch):
    monkeypatch.setattr("fcntl.flock", Mock(side_effect=OSError(errno.ENOSYS, "Function not implemented")))
    with pytest.raises(UserError, match=r"set\.tar\.lock.*flock"):
        remote.fetch(allow_download=True)
    assert not server.requests


def test_download_false_sends_no_request(remote, server):
    with pytest.raises(UserError, match="download=false"):
        remote.unpack("set", allow_download=False)
    assert not server.requests


def test_existing_corrupt_archive_is_not_extracted(remote):
    remote.path.parent.mkdir()
    remote.path.write_bytes(b"<html>")
    with pytest.raises(UserError, match=r"set\.tar fails the official MD5 checksum"):
        remote.unpack("set", allow_download=True)
    assert list_sibling_names(remote) == ["set.tar"]


def test_full_disk_leaves_no_partial_extraction(remote, monkeypatch):
    def raise_disk_full(archive, target):
        Path(target, "set").mkdir()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(download, "extract_archive", raise_disk_full)
    with pytest.raises(UserError, match=r"Cannot unpack .*set\.tar \(No space left"):
        remote.unpack("set", allow_download=True)
    assert list_sibling_names(remote) == ["set.tar"]


def test_only_requested_part_is_downloaded(server, tmp_path, write_idx, monkeypatch):
    write_idx("served/t10k", np.full((2, 28, 28), 7, np.uint8), [3, 8], ".gz")
    served = list((tmp_path / "served").iterdir())
    server.files |= {f"/{path.name}": path.read_bytes() for path in served}
    monkeypatch.setattr(datasets.MNIST, "mirrors", [server.url])
    monkeypatch.setattr(datasets.MNIST, "resources", [(path.name, calculate_md5(path)) for path in served])

    images = Mnist("mnist", Storage(tmp_path / "data", download=True)).read("test")

    assert images.labels.tolist() == [3, 8] and (images.pixels == 7).all() and len(server.requests) == 2
