"""Terminates child processes together with their parent."""

import os
import signal
import sys
import threading
import time
from contextlib import suppress
from functools import cache

import psutil

PARENT_PID_VARIABLE = "UQ_BENCH_PARENT_PID"


def kill_process_tree(process: psutil.Process) -> None:
    with suppress(psutil.NoSuchProcess):
        for target in [*process.children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                target.kill()


@cache
def exit_with_parent(parent_pid: int) -> None:
    """Kill this process and its descendants when `parent_pid` exits, even by SIGKILL."""

    def poll_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.2)
        kill_process_tree(psutil.Process())

    threading.Thread(target=poll_parent, daemon=True).start()


def unwind_on_sigterm() -> None:
    """Raise `SystemExit` on SIGTERM, so that workers stop and the report is written, as on SIGINT."""
    signal.signal(signal.SIGTERM, lambda signum, frame: sys.exit(128 + signum))
