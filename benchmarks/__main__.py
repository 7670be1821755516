"""`python -m benchmarks [ROW...]` compares uq_bench with peer libraries; `wide` times it alone."""

import argparse
import os
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks import wide
from benchmarks.comparison import Comparison, measure_rounds
from benchmarks.inputs import prepare_input
from benchmarks.machine import describe_machine
from benchmarks.rows import ROWS, UNMEASURED_NOTE
from benchmarks.workers import Workers
from uq_bench.core.errors import UserError, format_suggestion


def main(arguments: Sequence[str] | None = None) -> int:
    """Return 1 if outputs differ. Missed targets depend on the machine, and only print."""
    parser = argparse.ArgumentParser("python -m benchmarks", description="Time uq_bench against its peers.")
    parser.add_argument(
        "names", nargs="*", metavar="ROW", help=f"some of {', '.join(ROWS)}; or: wide [NAME...]"
    )
    parser.add_argument(
        "--data", type=Path, default=os.getenv("UQ_BENCH_DATA"), help="(default: $UQ_BENCH_DATA)"
    )
    parser.add_argument("--repeats", type=int, default=3, help="rounds of each row (default: 3)")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size (default: 1)")
    parser.add_argument("--threads", type=int, default=1, help="for every side (default: 1)")
    options = parser.parse_args(arguments)
    if options.data is None:
        parser.error("set UQ_BENCH_DATA or --data to the dataset directory")
    if min(options.repeats, options.scale, options.threads) <= 0:
        parser.error("--repeats, --scale and --threads must be above 0")
    options.data = options.data.expanduser().resolve()
    is_wide = options.names[:1] == ["wide"]
    valid_names = wide.CASES if is_wide else ROWS
    names = options.names[is_wide:] or list(valid_names)
    for name in names:
        if name not in valid_names:
            parser.error(f"there is no '{name}'. {format_suggestion(name, list(valid_names))}")

    print(describe_machine(options.threads), flush=True)
    with TemporaryDirectory() as directory, closing(Workers(Path(directory), options.threads)) as workers:
        try:
            for input_name in (
                wide.INPUTS if is_wide else {input_name for name in names for input_name in ROWS[name].inputs}
            ):
                prepare_input(input_name, options.data, workers.inputs)
            (workers.inputs / "data").symlink_to(options.data)
            if is_wide:
                wide.time_cases(names, workers, options.scale)
                return 0
            return 0 if all([_time_row(name, workers, options) for name in names]) else 1  # noqa: C419
        except UserError as error:
            print(f"benchmarks: {error}", file=sys.stderr)
            return 2
        finally:
            if not options.names:
                print(f"\n{UNMEASURED_NOTE}")


def _time_row(name: str, workers: Workers, options: argparse.Namespace) -> bool:
    row = ROWS[name]
    if row.device == "cuda" and not torch.cuda.is_available():
        print(f"\n{name}: not measured, as there is no GPU\n  {row.title}")
        return True
    sizes = {key: max(round(size * options.scale), 1) for key, size in row.sizes.items()}
    # On one thread, CPU time excludes other programs' load. Otherwise only wall time is meaningful.
    clock = "cpu" if options.threads == 1 and row.device == "cpu" else "wall"
    comparison = Comparison(row, measure_rounds(row, workers, sizes, options.repeats), clock)
    title = "; ".join([row.title, *(f"{key} {size:,}" for key, size in sizes.items())])
    print(f"\n{name}: {comparison.verdict}", title, *comparison.format_lines(), sep="\n  ", flush=True)
    return comparison.is_within_tolerance


if __name__ == "__main__":
    sys.exit(main())
