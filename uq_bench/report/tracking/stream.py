"""The subprocess of `send.CurveStream`, which logs one network's curves while it trains.

Each line of its input is JSON: the arguments of `wandb.init`, a row for each epoch, and an exit code.
"""

import json
import signal
import sys
from collections.abc import Iterable, Iterator

from uq_bench.report.tracking.session import log_epochs, start_run


def stream_curves(lines: Iterable[str]) -> None:
    messages, exit_code = map(json.loads, lines), 1

    def iterate_rows() -> Iterator[dict[str, float]]:
        nonlocal exit_code
        for message in messages:
            if isinstance(message, int):
                exit_code = message
                return
            yield message

    wandb_run = start_run(next(messages))
    log_epochs(wandb_run, iterate_rows())
    wandb_run.finish(exit_code)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the interrupted parent sends the exit code
    stream_curves(sys.stdin)
