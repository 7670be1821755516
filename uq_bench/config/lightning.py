"""The arguments of Lightning's `Trainer` that `+trainer.<argument>` accepts, and why it refuses the rest."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from uq_bench.config.validation import Section
from uq_bench.core.errors import UserError
from uq_bench.core.options import NonNegativeFloat, NonNegativeInt, PositiveInt

ARGUMENTS_BY_REFUSAL_REASON = {
    "the learning-rate schedule spans recipe.epochs. Set that instead": ["max_epochs"],
    "the weights would depend on the machine's speed. Set trainer.max_steps. An interrupted run resumes": [
        "max_time"
    ],
    "checkpoints are written between epochs. Set trainer.min_epochs": ["min_steps"],
    "it would skip the evaluation and the store. Set trainer.max_steps and dataset.test_size": [
        "fast_dev_run"
    ],
    "the seed and the epoch determine the batches. Set dataset.train_size or trainer.limit_train_batches": [
        "overfit_batches",
        "reload_dataloaders_every_n_epochs",
        "use_distributed_sampler",
    ],
    "validation runs after every epoch, outside Lightning's loop. dataset.val_size sets its size": [
        "limit_val_batches",
        "val_check_interval",
        "check_val_every_n_epoch",
        "num_sanity_val_steps",
    ],
    "evaluation does not use the Trainer. dataset.test_size sets its size": [
        "limit_test_batches",
        "limit_predict_batches",
        "inference_mode",
    ],
    "Lightning would replace the BatchNorm layers after the training step is built": ["sync_batchnorm"],
    "uq-bench starts the ranks and sets the precision. Use trainer=ddp and trainer.precision": [
        "strategy",
        "plugins",
    ],
    "curves are logged once for each epoch by logger=csv, logger=wandb or logger=tensorboard": [
        "logger",
        "log_every_n_steps",
        "enable_autolog_hparams",
    ],
    "checkpoints are always written to paths.store, and results to hydra.run.dir": [
        "enable_checkpointing",
        "default_root_dir",
        "model_registry",
    ],
    "Lightning's console output is disabled. uq-bench shows its own progress bar, on a terminal only": [
        "enable_progress_bar",
        "enable_model_summary",
        "barebones",
    ],
}
REFUSAL_REASONS = {name: reason for reason, names in ARGUMENTS_BY_REFUSAL_REASON.items() for name in names}
STEP_ARGUMENTS = ("accumulate_grad_batches", "max_steps", "limit_train_batches")
"""They are fields of `Recipe`, which the training step reads."""
FORWARDED_ARGUMENTS = ("min_epochs", "deterministic", "benchmark")
DIAGNOSTIC_ARGUMENTS = ("detect_anomaly", "profiler")
"""They are forwarded too, but cannot change the weights."""
NEUTRAL_VALUES = {
    "gradient_clip_algorithm": "norm",
    "accumulate_grad_batches": 1,
    "max_steps": -1,
    "limit_train_batches": 1.0,
    "min_epochs": 0,
    "deterministic": False,
    "detect_anomaly": False,
}
"""The values that are equivalent to omitting the argument."""


def _create_optional_field() -> Any:
    return Field(default=None, exclude_if=lambda value: value is None)


class LightningArguments(Section):
    """None means that the argument is not set, and it is then absent from records and store keys."""

    gradient_clip_val: NonNegativeFloat | None = _create_optional_field()
    gradient_clip_algorithm: Literal["norm", "value"] | None = _create_optional_field()
    accumulate_grad_batches: PositiveInt | None = _create_optional_field()
    max_steps: PositiveInt | None = _create_optional_field()
    limit_train_batches: PositiveInt | Annotated[float, Field(gt=0, le=1)] | None = _create_optional_field()
    min_epochs: NonNegativeInt | None = _create_optional_field()
    deterministic: bool | Literal["warn"] | None = _create_optional_field()
    benchmark: bool | None = _create_optional_field()
    detect_anomaly: bool | None = _create_optional_field()
    profiler: Literal["simple"] | None = _create_optional_field()

    @model_validator(mode="before")
    @classmethod
    def _filter_arguments(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        for name in (name for name in values if name in REFUSAL_REASONS):
            raise UserError(f"trainer.{name} is not supported: {REFUSAL_REASONS[name]}.")
        # `repr` distinguishes 1 batch from the fraction 1.0.
        return {
            name: value
            for name, value in values.items()
            if name not in NEUTRAL_VALUES or repr(value) != repr(NEUTRAL_VALUES[name])
        }

    @model_validator(mode="after")
    def _check_clipping(self) -> Self:
        if self.gradient_clip_algorithm and not self.gradient_clip_val:
            raise UserError("trainer.gradient_clip_algorithm=value needs trainer.gradient_clip_val above 0.")
        return self

    @property
    def recipe_overrides(self) -> dict[str, Any]:
        """The fields of `Recipe` that these arguments set."""
        overrides = self.model_dump(include={*STEP_ARGUMENTS})
        if self.gradient_clip_val is not None:
            name = "max_gradient_value" if self.gradient_clip_algorithm else "max_gradient_norm"
            overrides |= {"max_gradient_norm": None} | {name: self.gradient_clip_val or None}
        return overrides

    @property
    def forwarded_arguments(self) -> dict[str, Any]:
        """The keyword arguments for Lightning's `Trainer`."""
        return self.model_dump(include={*FORWARDED_ARGUMENTS, *DIAGNOSTIC_ARGUMENTS})

    @property
    def key_settings(self) -> dict[str, Any]:
        """The settings that can change the weights."""
        return self.recipe_overrides | self.model_dump(include={*FORWARDED_ARGUMENTS})
