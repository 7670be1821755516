"""Counting of backbone forward passes, the hardware-independent measure of a run's cost."""

from dataclasses import dataclass


@dataclass
class PassCounter:
    """Counts the images that pass through a backbone. Networks and the store's cost tracker share one."""

    count: int = 0

    def add(self, image_count: int) -> None:
        self.count += image_count
