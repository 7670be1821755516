"""The specification of one run of a sweep."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from uq_bench.config.schema import Config, Dataset
from uq_bench.records.run import RunId, RunRecord


@dataclass(frozen=True)
class RunSpec:
    """The validated config of one run, with its ID, output directory and standalone command."""

    run_id: RunId
    config: Config
    other_datasets: dict[str, Dataset]
    """The datasets named in `suite.ood`, `suite.shifted` or `objective.outliers`."""
    overrides: list[str]
    directory: Path
    sweep_id: str
    command: str
    defaults: dict[str, Any] = field(default_factory=dict)
    """See `Run.defaults`."""

    def create_record(self, **fields: Any) -> RunRecord:
        """Create this run's record. `fields` are further fields of `RunRecord`."""
        fields |= {"config": self.config.model_dump(), "defaults": self.defaults}
        return RunRecord(cell=self.run_id, sweep=self.sweep_id, command=self.command, **fields)
