"""Finds settings on the command line that have no effect in any run of a sweep."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial

from uq_bench.config.lightning import LightningArguments
from uq_bench.config.run import RunSpec
from uq_bench.config.schema import Config
from uq_bench.core.errors import UserError
from uq_bench.core.groups import list_group_options, read_config_file

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prerequisite:
    """A condition without which the settings that match `key_patterns` have no effect."""

    key_patterns: tuple[str, ...]
    description: str
    is_met: Callable[[Config], object]
    is_error: bool = False
    """Whether results would be attributed to the setting. If not, only a warning is logged."""


PREREQUISITES = (
    Prerequisite(
        ("recipe.milestones",),
        "recipe.schedule=steps",
        lambda config: config.recipe.schedule == "steps" or not config.recipe.milestones,
        is_error=True,
    ),
    Prerequisite(
        ("backbone.finetune",),
        "backbone.weights or a pretrained backbone",
        lambda config: config.backbone.is_imported or config.backbone.finetune is None,
        is_error=True,
    ),
    Prerequisite(
        ("dataset.padding", "dataset.flip", "recipe.backbone_lr_factor"),
        "a backbone that trains (backbone.freeze=false)",
        lambda config: not config.backbone.freeze,
    ),
    Prerequisite(
        ("backbone.weights_key",),
        "backbone.weights",
        lambda config: config.backbone.weights or not config.backbone.weights_key,
        is_error=True,
    ),
    Prerequisite(
        ("objective.outliers",),
        "an objective that trains on outliers, such as objective=oe",
        lambda config: not (config.objective.outliers and config.objective.is_plain),
        is_error=True,
    ),
    Prerequisite(
        ("backbone.class_order", "backbone.allow_chance_accuracy"),
        "imported weights that are scored without fine-tuning",
        lambda config: not config.requires_training,
    ),
    Prerequisite(
        ("recipe", "recipe.*", "dataset.padding", "dataset.flip", "trainer.precision"),
        "training (backbone.finetune=true)",
        lambda config: config.requires_training,
    ),
    Prerequisite(("conformal.coverage",), "conformal.names", lambda config: config.conformal.names),
    Prerequisite(("conformal.class_conditional",), "conformal.names", lambda config: config.conformal.names),
    Prerequisite(("abstain.delta",), "abstain.max_risk", lambda config: config.abstain.max_risk),
    Prerequisite(
        ("conformal.penalty", "conformal.free_classes"),
        "raps in conformal.names",
        lambda config: "raps" in config.conformal.names,
    ),
    Prerequisite(
        ("suite.severities", "suite.released"), "suite.corruptions", lambda config: config.suite.corruptions
    ),
    Prerequisite(
        ("suite.shift_size",),
        "suite.corruptions, suite.rotations, suite.scales or suite.shifted",
        lambda config: (
            config.suite.corruptions or config.suite.rotations or config.suite.scales or config.suite.shifted
        ),
    ),
    Prerequisite(("suite.ood_size", "suite.noise_size"), "suite.ood", lambda config: config.suite.ood),
    Prerequisite(
        ("logger.project", "logger.entity", "logger.mode", "logger.group", "logger.tags"),
        "logger=wandb",
        lambda config: config.logger.kind == "wandb",
    ),
    Prerequisite(
        ("logger.name",),
        "logger=wandb",
        lambda config: config.logger.kind == "wandb" or not config.logger.name,
    ),
    Prerequisite(
        tuple(f"trainer.{name}" for name in (*LightningArguments.model_fields, "callbacks")),
        "training (backbone.finetune=true)",
        lambda config: config.requires_training,
    ),
    Prerequisite(("trainer.min_epochs",), "a callback that stops training", lambda config: config.callbacks),
    Prerequisite(
        ("recipe.max_gradient_norm",),
        "removing trainer.gradient_clip_val, which replaces it",
        lambda config: config.trainer.gradient_clip_val is None or config.recipe.max_gradient_norm is None,
        is_error=True,
    ),
)


def _list_score_prerequisites() -> Iterator[Prerequisite]:
    """Yield one prerequisite for each option of the built-in OOD scores."""
    files = {name: read_config_file(f"score/{name}") for name in list_group_options("score")}
    for option in sorted({option for file in files.values() for option in file}):
        names = " or ".join(name for name, file in files.items() if option in file)
        yield Prerequisite(
            (f"scores.{option}",), f"{names} in scores.names", partial(_has_score_option, option)
        )


def _has_score_option(option: str, config: Config) -> bool:
    return any(option in score.options for score in config.scores.components.values())


def check_unused_settings(run_specs: Sequence[RunSpec]) -> None:
    """Reject or log each override whose prerequisite is met in none of the runs that it applies to."""
    configs_by_key: dict[str, list[Config]] = {}
    for run_spec in run_specs:
        for override in run_spec.overrides:
            configs_by_key.setdefault(override.partition("=")[0].lstrip("+"), []).append(run_spec.config)
    for prerequisite in (*PREREQUISITES, *_list_score_prerequisites()):
        for key, configs in configs_by_key.items():
            applies = any(fnmatchcase(key, pattern) for pattern in prerequisite.key_patterns)
            if applies and not any(map(prerequisite.is_met, configs)):
                message = f"{key} has no effect without {prerequisite.description}."
                if prerequisite.is_error:
                    raise UserError(message)
                log.warning("%s", message)
