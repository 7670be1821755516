"""Corrupted splits. This is a separate module, so that only their store keys cover the corruption code."""

from torch import Tensor

from uq_bench.core.errors import UserError, format_suggestion
from uq_bench.core.seeds import create_rng
from uq_bench.data.corruptions.registry import CORRUPTION_NAMES, corrupt_images
from uq_bench.data.shifts import ShiftedSplit
from uq_bench.data.splits import Split
from uq_bench.records.splits import format_split_name


class CorruptedSplit(ShiftedSplit):
    """`original` under the generated corruption `kind` at `severity` (1 to 5), seeded per batch."""

    def __init__(self, original: Split, kind: str, severity: int) -> None:
        if kind not in CORRUPTION_NAMES:
            raise UserError(
                f"suite.corruptions: there is no generated '{kind}'. "
                f"{format_suggestion(kind, CORRUPTION_NAMES)}"
            )
        super().__init__(format_split_name("corrupted", kind), original, severity)
        self.kind = kind

    def shift_images(self, images: Tensor, batch_index: int) -> Tensor:
        return corrupt_images(images, self.kind, int(self.severity), create_rng(self.title, batch_index))
