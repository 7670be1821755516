"""The batches of a training, after `accumulate_grad_batches` and `limit_train_batches`."""

from lightning import Trainer

from uq_bench.core.errors import UserError
from uq_bench.data.augment import Augmentation
from uq_bench.data.loaders import ShuffledBatches
from uq_bench.data.splits import StoredSplit
from uq_bench.training.recipe import Recipe


class StepBatches(ShuffledBatches):
    """One item for each optimiser step, with the images of `recipe.accumulate_grad_batches` batches."""

    def __init__(
        self,
        split: StoredSplit,
        recipe: Recipe,
        augmentation: Augmentation,
        seed: int,
        trainer: Trainer | None = None,
    ) -> None:
        accumulation_count, limit = recipe.accumulate_grad_batches, recipe.limit_train_batches
        super().__init__(split, recipe.batch_size * accumulation_count, augmentation, seed, trainer)
        total_count = max(len(split) // recipe.batch_size, 1)
        batch_count = min(limit, total_count) if isinstance(limit, int) else int(limit * total_count)
        if not batch_count:
            raise UserError(
                f"trainer.limit_train_batches={limit} selects none of an epoch's {total_count} batches. "
                "Raise it, or set a number of batches."
            )
        if batch_count < accumulation_count:
            raise UserError(
                f"trainer.accumulate_grad_batches={accumulation_count} exceeds the number of batches in an "
                f"epoch, {batch_count}. Lower it or recipe.batch_size, or raise trainer.limit_train_batches."
            )
        self._step_count = batch_count // accumulation_count

    def __len__(self) -> int:
        return self._step_count
