"""The wandb keys and values of a run's metrics."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from statistics import fmean

from uq_bench.core.digests import compute_digest
from uq_bench.records.run import RunRecord
from uq_bench.report.costs import summarize_costs

EPOCH = "epoch"


def sanitize_keys[T](values: Mapping[str, T]) -> dict[str, T]:
    """Restrict keys to what wandb sorts and filters: ASCII letters, digits, `_`, and `/` between sections.

    wandb ignores case. Keys that would collide get a digest of the original key as a suffix.
    """
    names = {key: re.sub(r"[^A-Za-z0-9_/]|^(?=[0-9])", _replace_character, key) for key in values}
    counts = Counter(name.lower() for name in names.values())
    return {
        name if counts[name.lower()] == 1 else f"{name}_{compute_digest(key)[:6]}": values[key]
        for key, name in names.items()
    }


def _replace_character(match: re.Match[str]) -> str:
    return "_" if match[0].isascii() else f"u{ord(match[0]):04x}"


def _format_severity(severity: float | None) -> str:
    return "" if severity is None else f"_{severity:g}".replace("-", "minus").replace("+", "")


def get_summary_metrics(run: RunRecord) -> dict[str, float]:
    results = {
        f"{result.split}{_format_severity(result.severity)}/{result.metric}": result.value
        for result in run.results
    }
    return results | {f"cost/{name}": value for name, value in summarize_costs(run)._asdict().items()}


def get_epoch_metrics(run: RunRecord) -> Iterator[dict[str, float]]:
    """Yield the training metrics of each epoch, averaged over the ensemble members that reached it."""
    for index in range(max((len(member["loss"]) for member in run.curves), default=0)):
        members = [member for member in run.curves if index < len(member["loss"])]
        means = {name: fmean(member[name][index] for member in members) for name in members[0]}
        yield format_epoch_metrics(index + 1, means)


def format_epoch_metrics(epoch: int, values: Mapping[str, float]) -> dict[str, float]:
    return {EPOCH: epoch} | {f"training/{name}": value for name, value in values.items()}
