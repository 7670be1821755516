"""Every use of Hydra's private names. Check this module when raising the bound on hydra-core."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from hydra import version
from hydra._internal.callbacks import Callbacks
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.hydra import Hydra
from hydra.core.config_loader import ConfigLoader
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Override
from hydra.core.plugins import Plugins
from hydra.core.singleton import Singleton
from hydra.core.utils import JobReturn, JobRuntime, JobStatus
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext
from omegaconf import DictConfig

VERSION_BASE = "1.3"
BASIC_SWEEPER_TARGET = f"{BasicSweeper.__module__}.{BasicSweeper.__name__}"


@contextmanager
def isolate_hydra_state() -> Iterator[None]:
    """Start with an uninitialised Hydra, then restore the caller's search path, version base and job name."""
    classes = (GlobalHydra, version.VersionBase, JobRuntime)
    saved: dict[type, Singleton] = {
        cls: Singleton._instances.pop(cls) for cls in classes if cls in Singleton._instances
    }
    try:
        version.setbase(VERSION_BASE)
        yield
    finally:
        for cls in classes:
            Singleton._instances.pop(cls, None)
        Singleton._instances.update(saved)


def apply_override(config: DictConfig, override: Override) -> None:
    """Apply a value override in place, without composing `config` again."""
    ConfigLoaderImpl._apply_overrides_to_config([override], config)


def expand_sweep(overrides: list[Override]) -> list[list[str]]:
    """Return the Cartesian product of the values of `overrides`: one list of override strings per run."""
    [rows] = BasicSweeper.split_arguments(overrides, None)
    return rows


def create_launcher(config: DictConfig, loader: Any, task_function: Callable[[DictConfig], None]) -> Launcher:
    """Instantiate `config.hydra.launcher`, which calls `loader.load_sweep_config` for each job."""
    context = HydraContext(config_loader=loader, callbacks=Callbacks(config))
    return Plugins.instance().instantiate_launcher(context, task_function, config)


def print_hydra_info(topic: str, loader: ConfigLoader, overrides: list[str]) -> None:
    """Print what `--info topic` prints in any Hydra application. It logs to standard output."""
    Hydra("uq-bench", loader).show_info(topic, "config", overrides)


def get_job_error(result: JobReturn) -> BaseException | None:
    """Return the error of a failed job. The public `return_value` would print a message and raise it."""
    return None if result.status == JobStatus.COMPLETED else result._return_value
