"""The identity of runs and sweeps in wandb, which must be equal when a sweep is resumed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from uq_bench.config.run import RunSpec
from uq_bench.core.digests import compute_digest

EXCLUDED_SECTIONS = ("paths", "logger", "store", "download", "workers")
EXCLUDED_TRAINER_KEYS = ("accelerator", "concurrent_networks", "compile", "detect_anomaly", "profiler")
"""With `EXCLUDED_SECTIONS`, the settings that may change when a sweep is resumed."""


def compute_settings_digest(config: Mapping[str, Any]) -> str:
    """Digest the settings that determine the results, from a dumped `Config`."""
    trainer = {
        key: value for key, value in config.get("trainer", {}).items() if key not in EXCLUDED_TRAINER_KEYS
    }
    sections = {key: value for key, value in config.items() if key not in EXCLUDED_SECTIONS}
    return compute_digest(sections | {"trainer": trainer})


def assign_default_group(run_specs: Sequence[RunSpec]) -> list[RunSpec]:
    """Set `logger.default_group` in each run that uses wandb, to a digest of the settings of all runs."""
    if all(run_spec.config.logger.kind != "wandb" for run_spec in run_specs):
        return list(run_specs)
    digests = sorted(compute_settings_digest(spec.config.model_dump(mode="json")) for spec in run_specs)
    group, assigned = compute_digest(digests)[:8], []
    for run_spec in run_specs:
        logger = run_spec.config.logger.model_copy(update={"default_group": group})
        assigned.append(replace(run_spec, config=run_spec.config.model_copy(update={"logger": logger})))
    return assigned
