"""Kills a sweep repeatedly with SIGKILL, then runs it to completion.

Alternate attempts are killed after a random delay, and while writing a checkpoint or a store entry.
Attempts are forked, so that the imports run only once.
"""

import multiprocessing
import os
import random
import re
import signal
import sys

import uq_bench.data.sources.digits
import uq_bench.launch.sweep  # noqa: F401
from uq_bench.cli import main
from uq_bench.report import sections
from uq_bench.training import module

module.MIN_CHECKPOINT_INTERVAL_SECONDS = 0
sections.build_sections = lambda *_: []


def run_attempt(arguments, path_pattern, event_count, delay_seconds):
    def kill_process(*_):
        os.kill(os.getpid(), signal.SIGKILL)

    def handle_audit_event(event, details):
        nonlocal event_count
        if event in ("open", "os.rename", "os.remove") and re.search(path_pattern, str(details[0])):
            event_count -= 1
            if event_count == 0:
                signal.signal(signal.SIGALRM, kill_process)
                signal.setitimer(signal.ITIMER_REAL, delay_seconds) if delay_seconds else kill_process()

    sys.addaudithook(handle_audit_event)
    sys.exit(main(arguments))


if __name__ == "__main__":
    kill_count, arguments, rng = int(sys.argv[1]), sys.argv[2:], random.Random(0)
    for index in range(kill_count):
        # The timer starts at the first new store entry, or on a slow machine it would expire at startup.
        random_kill = (".partial|.resume", 1, rng.uniform(0.01, 0.25))
        kill_points = [
            random_kill,
            (".resume", rng.randint(2, 20), 0),
            random_kill,
            (".partial", rng.randint(2, 2 * kill_count), 0),
        ]
        process = multiprocessing.get_context("fork").Process(
            target=run_attempt, args=(arguments, *kill_points[index % 4])
        )
        process.start()
        process.join()
        print("exit code", process.exitcode, flush=True)
    sys.exit(main(arguments))
