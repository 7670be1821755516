"""The interface through which a training reports its curves while it runs."""

from collections.abc import Mapping


class CurveLogger:
    """Discards the curves. Rank 0 calls a subclass between steps, so its methods must not block."""

    def open(self) -> None:
        """Start logging, before the first epoch."""

    def log_epoch(self, epoch: int, values: Mapping[str, float]) -> None:
        """Log one epoch, counted from 1. A resumed training first repeats the epochs of its checkpoint."""

    def finish(self) -> None:
        """Mark the training as successful. Other networks may still be training."""

    def close(self) -> None:
        """Release all resources, also after an error. This may wait, but only for a bounded time."""
