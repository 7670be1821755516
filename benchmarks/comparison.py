"""Alternating measurement of a row's implementations, and comparison with its targets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np

from benchmarks.rows import Row
from benchmarks.trial import Measurement
from benchmarks.workers import Workers

MAX_FLOOR_RATIO = 1.05
"""A row this close to a bare loop cannot be made faster, whatever its target."""


@dataclass(frozen=True)
class Round:
    ours: Measurement
    peers: Sequence[Measurement]
    floor: Measurement | None

    def get_peer_seconds(self, clock: str) -> float:
        """Sum the fastest peer's time over the timed sections."""
        parts = self.peers[0].seconds[clock]
        return sum(min(peer.seconds[clock][part] for peer in self.peers) for part in parts)


def measure_rounds(row: Row, workers: Workers, sizes: dict[str, int], repeats: int) -> list[Round]:
    """Measure every side `repeats` times, reversing the order each round to cancel drift in machine load."""
    sides = [row.ours, *row.peers, *([row.floor] if row.floor else [])]
    workers.close(keep=sides)
    rounds, latest = [], {}
    for round_index in range(repeats):
        for index, side in [*enumerate(sides)][:: -1 if round_index % 2 else 1]:
            if not (round_index and row.peer_once and side in row.peers):
                latest[index] = workers.measure(side, sizes, row.device)
        ours, *others = (latest[index] for index in range(len(sides)))
        rounds.append(Round(ours, others[: len(row.peers)], others[-1] if row.floor else None))
    return rounds


@dataclass(frozen=True)
class Comparison:
    row: Row
    rounds: Sequence[Round]
    clock: str
    """`cpu` or `wall`: the clock that the targets apply to."""

    def compute_speedups(self, clock: str) -> list[float]:
        return [
            round_.get_peer_seconds(clock) / round_.ours.get_total_seconds(clock) for round_ in self.rounds
        ]

    @property
    def default_speedups(self) -> list[float]:
        return [
            round_.peers[0].get_total_seconds(self.clock) / round_.ours.get_total_seconds(self.clock)
            for round_ in self.rounds
        ]

    @property
    def floor_ratios(self) -> list[float]:
        return [
            round_.ours.get_total_seconds(self.clock) / round_.floor.get_total_seconds(self.clock)
            for round_ in self.rounds
            if round_.floor
        ]

    def compute_max_difference(self, name: str) -> float:
        """Return the maximum absolute difference from a peer in output `name`. NaN propagates."""
        differences = [
            np.abs(np.subtract(round_.ours.answer[name], peer.answer[name])).max()
            for round_ in self.rounds
            for peer in round_.peers
            if name in peer.answer
        ]
        return float(np.max(differences))

    def get_limited_value(self, name: str) -> float:
        if name == "ours / floor":
            return median(self.floor_ratios)
        return max(
            round_.ours.extra_bytes / 1e9 if name == "extra GB" else round_.ours.answer[name]
            for round_ in self.rounds
        )

    @property
    def is_within_tolerance(self) -> bool:
        return all(self.compute_max_difference(name) <= limit for name, limit in self.row.tolerances.items())

    @property
    def verdict(self) -> str:
        if not self.is_within_tolerance:
            return "ANSWERS DIFFER"
        is_fast = not self.row.peers or median(self.compute_speedups(self.clock)) >= self.row.speedup
        if self.row.default_speedup:
            is_fast &= median(self.default_speedups) >= self.row.default_speedup
        is_within_limits = all(
            self.get_limited_value(name) <= limit for name, limit in self.row.limits.items()
        )
        if is_within_limits and is_fast:
            return "met"
        is_at_floor = bool(self.floor_ratios) and median(self.floor_ratios) <= MAX_FLOOR_RATIO
        return "at the floor" if is_within_limits and is_at_floor else "MISSED"

    def format_lines(self) -> Iterator[str]:
        row, rounds = self.row, self.rounds
        yield _format_cost("ours", [round_.ours for round_ in rounds])
        for index, peer in enumerate(row.peers):
            yield _format_cost(peer.environment, [round_.peers[index] for round_ in rounds])
        if row.floor:
            yield _format_cost("floor", [round_.floor for round_ in rounds if round_.floor])
            yield f"{'ours / floor':<18}{format_ratios(self.floor_ratios)}"
        if row.peers:
            cpu, wall = (format_ratios(self.compute_speedups(clock)) for clock in ("cpu", "wall"))
            yield f"{'peer / ours':<18}{cpu} CPU, {wall} wall; target {row.speedup:g}×"
        if row.default_speedup:
            ratios = format_ratios(self.default_speedups)
            yield f"{'default / ours':<18}{ratios}; target {row.default_speedup:g}×"
        for name, limit in row.tolerances.items():
            difference = self.compute_max_difference(name)
            yield f"{'answers':<18}{name} differs by {difference:.2g}; allowed {limit:.2g}"
        for name, limit in row.limits.items():
            yield f"{'limit':<18}{name} {self.get_limited_value(name):.3g}; allowed {limit:g}"


def format_ratios(ratios: Sequence[float]) -> str:
    return f"{median(ratios):.2f}× ({min(ratios):.2f}–{max(ratios):.2f})"


def _format_cost(name: str, measurements: Sequence[Measurement]) -> str:
    cpu, wall = (median(item.get_total_seconds(clock) for item in measurements) for clock in ("cpu", "wall"))
    peak, extra = (
        max(item.peak_bytes for item in measurements),
        max(item.extra_bytes for item in measurements),
    )
    memory = f"peak {peak / 1e6:,.0f} MB, {extra / 1e6:,.0f} MB extra"
    return f"{name:<18}{cpu:.3g} s CPU, {wall:.3g} s wall; {memory}"
