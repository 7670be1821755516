"""The schemas of `run.json` and `sweep.json`, from which reports are built. See docs/formats.md."""

import json
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from uq_bench.core.errors import UserError
from uq_bench.core.files import write_output

FORMAT_VERSION = 1
PREDICTIONS_FILE = "predictions.npz"
"""Contains `<index in splits>/<column>` arrays, for the columns of `evaluation.per_sample`."""
VALIDATION_FILE = "validation_predictions.npz"
"""Contains the same columns as `val/<column>` and, if that split exists, `calibration/<column>`."""
GEOMETRY_FILE = "geometry.npz"
"""Contains the output of `pipeline.geometry`: angles between classes, and a confidence map for 2-D data."""
EXAMPLES_FILE = "examples.npz"
"""Contains the output of `pipeline.examples`: thumbnails of a few test images."""

SplitKey = tuple[str, float | None]
"""A split's name and severity."""
TEST_KEY: SplitKey = ("test", None)


class RunId(NamedTuple):
    dataset: str
    backbone: str
    objective: str
    method: str
    variant: str
    seed: int

    def __str__(self) -> str:
        objective = "" if self.objective == "plain" else self.objective
        fields = (self.dataset, self.backbone, objective, self.method, self.variant, f"seed {self.seed}")
        return " ".join(filter(None, fields))


class MetricRecord(NamedTuple):
    split: str
    severity: float | None
    metric: str
    value: float
    n: int


class CostRecord(BaseModel):
    """The cost of first computing one store entry, excluding its dependencies."""

    key: str
    stage: str
    name: str
    seconds: float
    images: int
    """The number of images that passed through a backbone."""
    bytes: int
    reused: bool = False


class SplitRecord(BaseModel):
    name: str
    severity: float | None
    n: int
    fingerprint: str


class Record(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="strings")

    file_name: ClassVar[str]
    format: int = FORMAT_VERSION

    def write(self, directory: Path) -> None:
        with write_output(directory / self.file_name) as path:
            path.write_text(self.model_dump_json(indent=1), encoding="utf-8")

    @classmethod
    def read(cls, directory: Path) -> Self:
        path = directory / cls.file_name
        try:
            content = json.loads(path.read_bytes())
            if isinstance(content, dict) and content.get("format", FORMAT_VERSION) != FORMAT_VERSION:
                raise UserError(f"{path} has format {content['format']}. Upgrade uq-bench to read it.")
            return cls.model_validate(content)
        except (json.JSONDecodeError, UnicodeDecodeError, ValidationError):
            raise UserError(f"{path} is damaged. Delete it and run its command again.") from None


class RunRecord(Record):
    """The record of one run. It is written last, so it implies that the other files are complete."""

    file_name = "run.json"

    cell: RunId
    sweep: str
    """The `id` of its sweep. A reused directory may still contain the runs of an earlier sweep."""
    command: str
    """The command that reproduces only this run."""
    config: dict[str, Any]
    defaults: dict[str, Any] = {}
    """The default settings of its method and objective, if those come from the user's config directory."""
    error: str | None = None
    environment: dict[str, str] = {}
    classes: list[str] = []
    learned_from: list[SplitRecord] = []
    splits: list[SplitRecord] = []
    results: list[MetricRecord] = []
    averaged: list[str] = []
    """The names of the corrupted splits that the mean results cover."""
    imported: str | None = None
    """The fingerprint of an imported network that is not trained, and so is the same for every seed."""
    weight_bytes: int = 0
    """The total size of the weights of all its networks."""
    notes: list[str] = []
    curves: list[dict[str, list[float]]] = []
    """For each network, one value per curve and epoch. Empty for imported weights."""
    costs: list[CostRecord] = []


class SweepRecord(Record):
    """The record of one sweep. It is written first, so that a report can detect missing runs."""

    file_name = "sweep.json"

    id: str
    command: str
    cells: dict[str, RunId]
    """The planned runs, keyed by their directories relative to the sweep directory."""
    earlier_runs: list[str] = []
    """The relative directories of the finished runs that earlier commands wrote to this directory."""
