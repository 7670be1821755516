"""The interface of published corrupted test sets."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from uq_bench.core.errors import UserError, format_suggestion
from uq_bench.data.corruptions.registry import CORRUPTION_NAMES
from uq_bench.data.module import ImageDataModule
from uq_bench.data.splits import StoredSplit


class Release(ABC):
    name: str
    corruptions: Sequence[str] = tuple(CORRUPTION_NAMES)
    """The corruptions included in mean metrics."""
    extra_corruptions: Sequence[str] = ("speckle_noise", "gaussian_blur", "spatter", "saturate")
    has_severities = True

    def __init__(self, task: ImageDataModule, test: StoredSplit) -> None:
        """Initialise the release for `test`, which is the test split of `task` or a subset of it."""
        self.task, self.test, self.storage = task, test, task.source.storage

    @abstractmethod
    def load_split(self, corruption: str, severity: int | None) -> StoredSplit:
        """Return the corrupted versions of exactly the images of `test`, in the same order."""

    def load_splits(self, corruptions: Sequence[str], severities: Sequence[int]) -> list[StoredSplit]:
        available = [*self.corruptions, *self.extra_corruptions]
        for corruption in set(corruptions) - set(available):
            raise UserError(
                f"suite.corruptions: {self.name} has no '{corruption}'. "
                f"{format_suggestion(corruption, available)}"
            )
        levels = severities if self.has_severities else [None]
        return [self.load_split(corruption, severity) for corruption in corruptions for severity in levels]
