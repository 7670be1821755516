"""Expands a command line into run specifications, without importing torch."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import compress
from operator import and_
from pathlib import Path
from secrets import token_hex
from typing import Any

from hydra.core.override_parser.types import Override
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from uq_bench.config.arguments import parse_override, quote_value
from uq_bench.config.composer import Composer
from uq_bench.config.hydra_adapter import expand_sweep
from uq_bench.config.hydra_settings import check_hydra_config, check_hydra_overrides
from uq_bench.config.run import RunSpec
from uq_bench.config.schema import Config, Dataset
from uq_bench.config.tracking import assign_default_group
from uq_bench.core.errors import UserError
from uq_bench.core.groups import list_group_options
from uq_bench.records.run import RunId, SweepRecord

ID_GROUPS = ("dataset", "backbone", "objective", "method")
NOT_FOUND = object()
RECIPE_PROBES = ("digits", "cifar10")
"""Two datasets with different default recipes."""


class SweepSpec:
    """The runs that one command specifies.

    Args:
        arguments: Hydra overrides of the form `key=value`.
        multirun: Whether `-m` was passed. An experiment can also enable it, with `hydra.mode`.
        config_dir: A directory of additional config files.
    """

    def __init__(
        self, arguments: Sequence[str], multirun: bool = False, config_dir: Path | None = None
    ) -> None:
        self.id, self.composer = token_hex(4), Composer(config_dir)
        self._program = ["uq-bench", *(["--config-dir", str(config_dir)] if config_dir else [])]
        self.command = shlex.join([*self._program, *["-m"] * multirun, *arguments])
        parser = self.composer.parser
        self._cli_overrides = [parse_override(parser, argument, multirun) for argument in arguments]
        check_hydra_overrides(self._cli_overrides)

        fixed = [override for override in self._cli_overrides if not override.is_sweep_override()]
        self.hydra_config = self.composer.compose_config(list(map(self._format_override, fixed)))
        hydra = self.hydra_config.hydra
        self.multirun = multirun or hydra.mode == RunMode.MULTIRUN
        check_hydra_config(hydra, self._cli_overrides, self.multirun)
        for swept in (override for override in self._cli_overrides if override not in fixed):
            if not swept.is_discrete_sweep():
                raise UserError(
                    f"{swept.input_line} is an interval. It cannot be swept: use uq-bench search."
                )
            if not self.multirun or swept.is_hydra_override():
                advice = "It cannot be swept." if self.multirun else "Add -m to sweep, or use [a,b]."
                raise UserError(f"{swept.input_line} has several values. {advice}")
        self.directory = self._resolve_directory()
        hydra.sweep.dir = str(self.directory)

    @cached_property
    def run_specs(self) -> list[RunSpec]:
        """The fully validated runs. Validation imports each `_target_`."""
        for run_spec in self.unresolved_run_specs:
            for section in (run_spec.config, *run_spec.other_datasets.values()):
                section.resolve_targets()
        return self.unresolved_run_specs

    @cached_property
    def unresolved_run_specs(self) -> list[RunSpec]:
        """The runs, validated as far as is possible without importing torch."""
        variants = self._expand_runs()
        run_specs = [self._create_run_spec(index, *item) for index, item in enumerate(variants.items())]
        if len({run_spec.directory for run_spec in run_specs}) < len(run_specs):
            raise UserError("hydra.sweep.subdir is equal for several runs. Include ${hydra.job.num} in it.")
        return assign_default_group(run_specs)

    def create_record(self) -> SweepRecord:
        run_ids = {
            spec.directory.relative_to(self.directory).as_posix(): spec.run_id for spec in self.run_specs
        }
        return SweepRecord(id=self.id, command=self.command, cells=run_ids)

    def _expand_runs(self) -> dict[tuple[str, ...], str]:
        """Map the overrides of each run to its variant.

        An override applies to the runs whose configs have its key, as in `method=vanilla,llla
        method.link=mc`. A command-line key that no config has applies to all, for the schema to validate.
        """
        params = (self.hydra_config.hydra.sweeper.get("params") or {}) if self.multirun else {}
        preset = [parse_override(self.composer.parser, f"{key}={params[key]}", True) for key in params]
        by_key = {override.key_or_group: override for override in [*preset, *self._cli_overrides]}
        overrides = list(by_key.values())
        rows = [list(map(self._format_override, overrides, row)) for row in expand_sweep(overrides)]
        is_choice = list(map(self._is_choice, overrides))
        configs = [self.composer.get_base_config(tuple(compress(row, is_choice))) for row in rows]
        masks = [self._get_override_mask(override, configs) for override in overrides]
        id_keys = (*ID_GROUPS, "calibrator", "seed")
        is_variant = [by_key[key].is_sweep_override() and key not in id_keys for key in by_key]
        variants = {}
        for index, row in enumerate(rows):
            applies = [mask[index] for mask in masks]
            varied = compress(row, map(and_, applies, is_variant))
            variants[tuple(compress(row, applies))] = " ".join(line.lstrip("+") for line in varied)
        return variants

    def _get_override_mask(self, override: Override, configs: Sequence[DictConfig]) -> list[bool]:
        """Return whether `override` applies to each of `configs`."""
        key = override.key_or_group
        if self._is_choice(override) or override.is_add() or override.is_force_add():
            return [True] * len(configs)
        has_key = [
            OmegaConf.select(config, key, default=NOT_FOUND, throw_on_resolution_failure=False)
            is not NOT_FOUND
            for config in configs
        ]
        return has_key if any(has_key) or override not in self._cli_overrides else [True] * len(configs)

    def _create_run_spec(self, index: int, overrides: tuple[str, ...], variant: str) -> RunSpec:
        composed = self.composer.compose_config(overrides)
        hydra = composed.hydra
        hydra.job.num = hydra.job.id = index
        with _convert_omegaconf_errors():
            sections = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
            values = OmegaConf.to_container(sections, resolve=True, throw_on_missing=True)
        config = Config.parse_values(values, self._user_scores)
        if config.default_recipe and not self._selects_recipe(overrides):
            return self._create_run_spec(index, (f"recipe={config.default_recipe}", *overrides), variant)
        names = {*config.suite.ood, *config.suite.shifted, config.objective.outliers}
        dataset_options = self.composer.get_group_options("dataset")
        other_datasets = {name: self._load_dataset_config(name) for name in dataset_options if name in names}
        if config.calibrator:  # results.csv has no column for it
            variant = f"calibrator={hydra.runtime.choices['calibrator']} {variant}".strip()
        run_id = RunId(*(hydra.runtime.choices[group] for group in ID_GROUPS), variant, config.seed)  # type: ignore[call-arg]
        directory = self.directory / (str(hydra.sweep.subdir) if self.multirun else ".")
        command = shlex.join([*self._program, *(line for line in overrides if not line.startswith("hydra"))])
        defaults = self._load_user_defaults(run_id)
        return RunSpec(run_id, config, other_datasets, list(overrides), directory, self.id, command, defaults)

    def _selects_recipe(self, overrides: Sequence[str]) -> bool:
        """Return whether `overrides` or their experiment select a recipe, so that no dataset changes it."""
        if any(line.startswith("recipe=") for line in overrides):
            return True
        experiment = [line for line in overrides if line.startswith("experiment=")]
        configs = (self.composer.get_base_config((*experiment, f"dataset={name}")) for name in RECIPE_PROBES)
        return bool(experiment) and len({config.hydra.runtime.choices["recipe"] for config in configs}) == 1

    def _load_user_defaults(self, run_id: RunId) -> dict[str, Any]:
        """Return the default settings of the run's method and objective, unless they are built in."""
        options = {"method": run_id.method, "objective": run_id.objective}
        custom = {
            group: option for group, option in options.items() if option not in list_group_options(group)
        }
        return {group: self._load_option(group, option) for group, option in custom.items()}

    @cached_property
    def _user_scores(self) -> dict[str, Any]:
        """The files of the group `score` in the user's config directory."""
        names = set(self.composer.get_group_options("score")) - set(list_group_options("score"))
        return {name: self._load_option("+score", name) for name in names}

    def _load_option(self, group: str, option: str, resolve: bool = False) -> Any:
        """Return the settings of one option. `group` starts with `+` if it is not in the defaults list."""
        config = self.composer.get_base_config((f"{group}={quote_value(option)}",))
        return OmegaConf.to_container(config[group.lstrip("+")], resolve=resolve)

    def _load_dataset_config(self, name: str) -> Dataset:
        return Dataset.parse_values(self._load_option("dataset", name, resolve=True))

    def _resolve_directory(self) -> Path:
        """Accept either Hydra key, since an experiment can enable multirun without `-m`."""
        keys = ["hydra.run.dir", "hydra.sweep.dir"][:: -1 if self.multirun else 1]
        cli_keys = {override.key_or_group for override in self._cli_overrides}
        key = next((key for key in keys if key in cli_keys), keys[0])
        with _convert_omegaconf_errors():
            return Path(OmegaConf.select(self.hydra_config, key)).expanduser().absolute()

    def _is_choice(self, override: Override) -> bool:
        return self.composer.is_group(override.key_or_group)

    def _format_override(self, override: Override, line: str | None = None) -> str:
        """Return the override string. Drop the `+` of `+experiment=x`: every group is in the defaults."""
        line = str(override.input_line) if line is None or override.is_delete() else line
        return line.lstrip("+") if self._is_choice(override) else line


@contextmanager
def _convert_omegaconf_errors() -> Iterator[None]:
    try:
        yield
    except OmegaConfBaseException as error:
        raise UserError(f"{error.full_key}: {str(error).splitlines()[0]}") from None
