"""Every method, suite and subcommand at two sizes a factor of 10 apart, to detect superlinear growth."""

from collections.abc import Sequence

from benchmarks.peers import REPOSITORY
from benchmarks.trial import Measurement
from benchmarks.workers import Side, Workers

BASE_SIZE = 100
INPUTS = ("fashion_mnist-train", "fashion_mnist-test", "mnist-test")
SUBCOMMANDS = ("report", "predict", "score", "list", "prune", "dry-run")


def _read_group_options(group: str) -> dict[str, str]:
    return {path.stem: path.read_text() for path in sorted((REPOSITORY / "conf" / group).glob("*.yaml"))}


CASES = {
    **{
        f"method={name}": Side("wide.time_sweep", {"settings": [f"method={name}"]})
        for name in _read_group_options("method")
    },
    **{
        f"suite={name}": Side("wide.time_sweep", {"settings": [f"suite={name}"]})
        for name in _read_group_options("suite")
    },
    **{name: Side("wide.time_subcommand", {"name": name}) for name in SUBCOMMANDS},
    # A method that defines a head, transforms or a scheme requires training, which only a sweep does.
    **{
        f"api/{name}": Side("wide.time_api", {"method": name})
        for name, settings in _read_group_options("method").items()
        if not any(f"\n{key}:" in settings for key in ("head", "transforms", "training"))
    },
}


def time_cases(names: Sequence[str], workers: Workers, scale: float) -> None:
    small = max(round(BASE_SIZE * scale), 50)
    sizes = ({"size": small}, {"size": 10 * small})
    baseline = workers.measure(Side("wide.time_forward"), sizes[1])
    image_seconds = baseline.get_total_seconds("cpu") / (10 * small)
    print(f"A plain LeNet forward pass takes {image_seconds * 1e6:.0f} µs per image. Floor = that × passes.")
    print(f"\n{'':<18}{f'size {small:,}':>24}{f'size {10 * small:,}':>24}")
    print(f"{'':<18}{'CPU s  wall s peak MB':>24}{'CPU s  wall s peak MB':>24}  growth    passes  floor s")
    for name in names:
        first, second = (workers.measure(CASES[name], size) for size in sizes)
        growth = second.get_total_seconds("cpu") / first.get_total_seconds("cpu")
        costs, passes = _format_cost(first) + _format_cost(second), second.answer["passes"]
        print(f"{name:<18}{costs}{growth:7.1f}×{passes:10,}{passes * image_seconds:9.2f}", flush=True)


def _format_cost(measurement: Measurement) -> str:
    cpu, wall = map(measurement.get_total_seconds, ("cpu", "wall"))
    return f"{cpu:8.2f}{wall:8.2f}{measurement.peak_bytes / 1e6:8,.0f}"
