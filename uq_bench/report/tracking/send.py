"""Runs wandb in subprocesses, so that a crash or a hang cannot lose a result."""

import json
import logging
import shlex
import subprocess
import sys
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, Literal

log = logging.getLogger(__name__)

UPLOAD_TIMEOUT_SECONDS = 600
STREAM_TIMEOUT_SECONDS = 60
"""Measured from the end of the training. It is short, as the upload of the run repeats the curves."""


def run_upload(target: Literal["run", "sweep"], directory: Path) -> None:
    """Upload the run or sweep in `directory`. On failure or timeout, log a warning with the retry command."""
    command = [sys.executable, "-m", f"{__package__}.upload", target, str(directory)]
    try:
        subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=UPLOAD_TIMEOUT_SECONDS, check=True
        )
    except subprocess.CalledProcessError as error:
        _log_failure(_get_last_line(error.stderr), command)
    except (subprocess.TimeoutExpired, OSError) as error:
        _log_failure(str(error), command)


class CurveStream:
    """A wandb run in a subprocess, started with `arguments`. Only `close` blocks."""

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        command = [sys.executable, "-m", f"{__package__}.stream"]
        self._output = TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=self._output, stderr=subprocess.STDOUT, text=True
        )
        self._writer = ThreadPoolExecutor(1)  # a write blocks while the pipe is full
        self._deadline: float | None = None
        self.send_message(arguments)

    def send_message(self, message: object) -> None:
        self._writer.submit(self._write_line, json.dumps(message))

    def finish(self, exit_code: int) -> None:
        """End the wandb run, unless it has been ended."""
        if self._deadline is None:
            self._deadline = time.monotonic() + STREAM_TIMEOUT_SECONDS
            self.send_message(exit_code)

    def close(self) -> None:
        """Wait for the subprocess, and warn if it fails. Without `finish`, the run is marked as failed."""
        self.finish(1)
        assert self._deadline is not None and self._process.stdin
        try:
            if self._process.wait(max(self._deadline - time.monotonic(), 0)):
                self._output.seek(0)
                log_stream_failure(_get_last_line(self._output.read()))
        except subprocess.TimeoutExpired:
            log_stream_failure(f"no response within {STREAM_TIMEOUT_SECONDS} seconds of the last epoch")
        finally:
            self._process.kill()
            self._process.wait()
            self._writer.shutdown(cancel_futures=True)
            self._output.close()
            with suppress(BrokenPipeError):
                self._process.stdin.close()

    def _write_line(self, line: str) -> None:
        print(line, file=self._process.stdin, flush=True)


def log_stream_failure(cause: str) -> None:
    log.warning("  wandb failed to log the live curves: %s\n  The training is not affected.", cause)


def _get_last_line(output: bytes) -> str:
    return output.decode(errors="replace").strip().rpartition("\n")[2]


def _log_failure(cause: str, command: list[str]) -> None:
    log.warning("  wandb failed: %s\n  The results are on disk. To retry: %s", cause, shlex.join(command))
