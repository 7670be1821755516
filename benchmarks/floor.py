"""`python -m benchmarks.floor`: throughput against a plain torch loop, on random pixels, with no peer."""

from contextlib import closing
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import torch

from benchmarks.comparison import Comparison, format_ratios, measure_rounds
from benchmarks.inputs import CLASS_COUNT
from benchmarks.machine import describe_machine
from benchmarks.rows import Row
from benchmarks.workers import Side, Workers

BATCH_SIZE, REPEATS = 128, 3
STEPS = {"cpu": 12, "cuda": 200}


def main(steps: int | None = None, repeats: int = REPEATS) -> None:
    device, threads = "cuda" if torch.cuda.is_available() else "cpu", torch.get_num_threads()
    steps = steps or STEPS[device]
    rows = [
        Row(
            "training",
            {"steps": steps},
            Side("training_ours.time_training"),
            floor=Side("bare.time_training"),
            device=device,
        ),
        Row(
            "inference",
            {"images": steps * BATCH_SIZE},
            Side("training_ours.time_features"),
            floor=Side("bare.time_forward"),
            device=device,
        ),
    ]
    print(f"{describe_machine(threads)}\nResNet-20 on {device}")
    with TemporaryDirectory() as directory, closing(Workers(Path(directory), threads)) as workers:
        pixels = np.random.default_rng(0).integers(256, size=(1024, 32, 32, 3), dtype=np.uint8)
        for part in ("train", "test"):
            np.savez(workers.inputs / f"cifar10-{part}", pixels=pixels, labels=np.arange(1024) % CLASS_COUNT)
        for row in rows:
            rounds = measure_rounds(row, workers, dict(row.sizes), repeats)
            rate = steps * BATCH_SIZE / median(round_.ours.get_total_seconds("wall") for round_ in rounds)
            floor_rate = (
                steps
                * BATCH_SIZE
                / median(round_.floor.get_total_seconds("wall") for round_ in rounds if round_.floor)
            )
            ratio = format_ratios(Comparison(row, rounds, "wall").floor_ratios)
            print(f"{row.title}: {rate:,.0f} images/s, bare loop {floor_rate:,.0f}; {ratio} its time")


if __name__ == "__main__":
    main()
