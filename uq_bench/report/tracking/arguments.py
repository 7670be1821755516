"""The arguments of `wandb.init`. A run's ID is a digest of its contents, so a repeated upload resumes it."""

from pathlib import Path
from typing import Any, Literal

from uq_bench.config.logger import Logger
from uq_bench.core.digests import compute_digest
from uq_bench.records.run import RunRecord


def create_init_arguments(
    run: RunRecord,
    directory: Path,
    job_type: Literal["cell", "training", "summary"],
    identity: object,
    config: dict[str, Any],
    network_title: str = "",
) -> dict[str, Any]:
    """Return JSON-serializable arguments, from the `logger` settings of `run`.

    Args:
        directory: wandb writes to its subdirectory `wandb`.
        identity: Determines the run's ID, together with `job_type`, `logger.group` and `logger.name`.
        network_title: Names a run of job type `training`.
    """
    logger = Logger.parse_values(run.config["logger"])
    group = logger.group or logger.default_group or run.sweep
    names = {
        "cell": logger.name or str(run.cell),
        "training": f"{logger.name or 'training'}: {network_title}",
        "summary": f"summary {logger.group or logger.name or group}",
    }
    return logger.model_dump(include={"entity", "project", "mode"}) | {
        "dir": str(directory),
        "id": compute_digest(job_type, identity, logger.group, logger.name)[:16],
        "group": group,
        "job_type": job_type,
        "name": names[job_type],
        "tags": logger.tags or None,
        "config": config,
    }


def describe_run(run: RunRecord, label: str) -> dict[str, Any]:
    """Return the wandb config of `run`. The dashboard averages the runs that share `label`."""
    cell = run.cell._asdict() | {"label": label}
    return run.config | {"cell": cell, "command": run.command, "environment": run.environment}
