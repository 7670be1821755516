"""Composes configs with `hydra.compose`, once for each combination of config group choices."""

import pickle
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from functools import cache
from pathlib import Path
from secrets import token_hex
from typing import cast

import hydra
from hydra.core.config_loader import ConfigLoader
from hydra.core.global_hydra import GlobalHydra
from hydra.core.object_type import ObjectType
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, OverrideType
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from uq_bench.config.arguments import quote_value
from uq_bench.config.hydra_adapter import VERSION_BASE, apply_override, isolate_hydra_state, print_hydra_info
from uq_bench.core.errors import UserError, format_suggestion


class Composer:
    """The built-in configs, extended by those in `config_dir`. Hydra is initialised only during a call."""

    def __init__(self, config_dir: Path | None = None) -> None:
        OmegaConf.register_new_resolver("started", _create_directory_name, replace=True)
        with _initialize_hydra():
            self._loader = GlobalHydra.instance().config_loader()
        self._search_path_overrides = []
        if config_dir:
            _check_config_directory(config_dir, self._loader)
            self._search_path_overrides = [
                f"hydra.searchpath=[{quote_value(f'file://{config_dir.absolute()}')}]"
            ]

    @property
    def parser(self) -> OverridesParser:
        return OverridesParser.create(cast(ConfigLoader, self))  # `glob()` calls `get_group_options`

    @cache  # noqa: B019
    def get_group_options(
        self, group_name: str, results_filter: ObjectType | None = ObjectType.CONFIG
    ) -> list[str]:
        return self._loader.get_group_options(group_name, results_filter, None, self._search_path_overrides)

    def is_group(self, key: str) -> bool:
        return bool(self.get_group_options(key, None))

    def compose_config(self, overrides: Sequence[str]) -> DictConfig:
        """Return a new config. Unknown keys outside `hydra` are added, for the schema to validate."""
        parsed = [self._parse_override(line) for line in overrides]
        choices = tuple(str(choice.input_line) for choice in parsed if self.is_group(choice.key_or_group))
        config = pickle.loads(self._pickle_config(choices))
        for override in (override for override in parsed if override.input_line not in choices):
            is_hydra = override.is_hydra_override()
            override_type = override.type if is_hydra or override.is_delete() else OverrideType.FORCE_ADD
            try:
                apply_override(config, replace(override, type=override_type))
            except HydraException as error:
                raise UserError(str(error).splitlines()[0]) from None
            config.hydra.overrides["hydra" if is_hydra else "task"].append(override.input_line)
        return config

    def print_info(self, topic: str, overrides: Sequence[str]) -> None:
        """Print Hydra's `--info` for the `overrides` of one run."""
        lines = [
            line if line[0] == "~" or self.is_group(line.partition("=")[0]) else f"++{line.lstrip('+')}"
            for line in overrides
        ]
        with _initialize_hydra():
            loader = GlobalHydra.instance().config_loader()
            print_hydra_info(topic, loader, [*self._search_path_overrides, *lines])

    def load_sweep_config(self, master_config: DictConfig, sweep_overrides: list[str]) -> DictConfig:
        """Compose the config of one job. Hydra's launchers call this."""
        return self.compose_config(sweep_overrides)

    @cache  # noqa: B019
    def get_base_config(self, choices: tuple[str, ...]) -> DictConfig:
        """Return the cached config for the config group overrides `choices`. Do not modify it."""
        for choice in map(self._parse_override, choices):
            group, name = choice.key_or_group, choice.value()
            if not choice.is_delete() and name not in (options := self.get_group_options(group)):
                raise UserError(f"There is no {group} '{name}'. {format_suggestion(str(name), options)}")
        try:
            with _initialize_hydra():
                overrides = [*self._search_path_overrides, *choices]
                return hydra.compose("config", overrides, return_hydra_config=True)
        except (HydraException, OmegaConfBaseException, YAMLError, ValueError, OSError) as error:
            cause = " ".join(str(error.__cause__ or error).split("\n\n")[0].split())
            if "hydra/launcher/" in cause:
                cause += ". Launchers are extras: pip install 'uq-bench[node,slurm]'."
            selection = " ".join(choices) or "the defaults"
            raise UserError(f"Cannot load the configs of {selection}: {cause}") from None

    @cache  # noqa: B019
    def _pickle_config(self, choices: tuple[str, ...]) -> bytes:
        """Pickle the config, as unpickling is four times as fast as `copy.deepcopy`."""
        return pickle.dumps(self.get_base_config(choices))

    @cache  # noqa: B019
    def _parse_override(self, line: str) -> Override:
        return self.parser.parse_overrides([line])[0]


@contextmanager
def _initialize_hydra() -> Iterator[None]:
    with isolate_hydra_state(), hydra.initialize_config_module("uq_bench.conf", "uq-bench", VERSION_BASE):
        yield


def _create_directory_name() -> str:
    """Return a timestamp, with a random suffix for commands that start in the same second."""
    return f"{datetime.now():%Y-%m-%d/%H-%M-%S}-{token_hex(2)}"


def _check_config_directory(config_dir: Path, built_in_loader: ConfigLoader) -> None:
    if not config_dir.is_dir():
        raise UserError(f"--config-dir: there is no directory {config_dir}.")
    for path in [*config_dir.glob("*.yaml"), *config_dir.glob("*/*.yaml")]:
        name = path.relative_to(config_dir).as_posix()
        if any(source.is_config(name) for source in built_in_loader.get_sources()):
            raise UserError(
                f"{path} has the name of a built-in config, which Hydra would use instead. Rename it."
            )
