"""Creates the source of a dataset config, and of a path in `suite.ood` or `suite.shifted`."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from uq_bench.config.components import call_component, import_target
from uq_bench.config.schema import Dataset
from uq_bench.core.errors import UserError
from uq_bench.data.module import ImageDataModule, read_part
from uq_bench.data.ood import get_task_preprocessor
from uq_bench.data.sources.annotated import AnnotatedImages, Role
from uq_bench.data.sources.class_directories import iterate_image_paths
from uq_bench.data.sources.datamodule import DataModuleSource
from uq_bench.data.sources.hugging_face import HuggingFaceDataset
from uq_bench.data.sources.manifest import Manifest
from uq_bench.data.sources.manifest_table import MANIFEST_SUFFIXES
from uq_bench.data.sources.npz import Npz
from uq_bench.data.sources.preprocessing import ImagePreprocessor
from uq_bench.data.sources.source import Source, Storage
from uq_bench.data.splits import StoredSplit

HF_PREFIX = "hf:"
SOURCES_BY_SUFFIX: dict[str, type[Manifest | Npz]] = {
    ".npz": Npz,
    **dict.fromkeys(MANIFEST_SUFFIXES, Manifest),
}


def create_source(
    dataset: Dataset, storage: Storage, framing: ImagePreprocessor | None, role: Role = "task"
) -> Source:
    source_class, options = import_target(dataset.target), dataset.options
    bases = getattr(source_class, "__mro__", ())
    if hasattr(source_class, "train_dataloader"):
        raise UserError(
            f"For a data module, set dataset=datamodule dataset.module._target_={dataset.target}."
        )
    if DataModuleSource in bases:
        options["module"] = _create_module_factory(options["module"])
    if AnnotatedImages in bases:
        options["role"] = role
    return call_component(source_class, dataset.name, storage, framing, **options)


def _create_module_factory(settings: Any) -> Any:
    options = dict(settings) if isinstance(settings, Mapping) else {}
    if not isinstance(target := options.pop("_target_", None), str):
        raise UserError("dataset=datamodule needs dataset.module._target_, the path of your class.")
    return partial(call_component, import_target(target), **options)


class SetResolver:
    """Resolves the names of the sets that are scored beside `task`, whose config is `dataset`."""

    def __init__(self, task: ImageDataModule, dataset: Dataset, datasets: Mapping[str, Dataset]) -> None:
        self.task, self._dataset, self._datasets = task, dataset, datasets
        self._storage = task.source.storage

    def is_task(self, name: str) -> bool:
        """Whether `name` is the task's dataset. Configs that extend one built-in file share its `name`."""
        other = self._datasets.get(name)
        return (
            other is not None
            and other.name == self._dataset.name
            and other.options.get("root") in (None, self._dataset.options.get("root"))
            and other.options.get("module") in ({"_target_": None}, self._dataset.options.get("module"))
        )

    def find_path(self, name: str) -> Path | None:
        """Return `name` under `paths.data`, or else in the working directory, if it exists."""
        paths = (self._storage.root / name, Path(name).expanduser().absolute())
        return next((path for path in paths if path.exists()), None)

    def find_source(self, name: str, role: Role) -> Source | None:
        """Return the dataset, manifest, NPZ file or Hugging Face dataset `name`, or else None."""
        arguments = (get_set_name(name), self._storage, get_task_preprocessor(self.task))
        if dataset := self._datasets.get(name):
            return create_source(dataset, *arguments[1:], role)
        path = self.find_path(root := name.removeprefix(HF_PREFIX))
        if name.startswith(HF_PREFIX) or (path and _is_arrow_directory(path)):
            columns = self._get_columns("image_column", "label_column", "group_column")
            return HuggingFaceDataset(*arguments, root=str(path or root), role=role, **columns)
        source_class = SOURCES_BY_SUFFIX.get(Path(name).suffix.lower())
        if source_class is None or (path and path.is_dir()):
            return None
        if path is None:
            raise UserError(f"There is no file {name} in the working directory or in {self._storage.root}.")
        keys = ("path_column", "label_column", "split_column", "group_column")
        columns = self._get_columns(*keys) if source_class is Manifest else {}
        return source_class(*arguments, root=str(path), role=role, **columns)

    def _get_columns(self, *keys: str) -> dict[str, Any]:
        """Return the task's column settings, which another table uses where it has those columns."""
        return {key: value for key, value in self._dataset.options.items() if key in keys}


def read_scored_images(source: Source, is_entire_set: bool) -> StoredSplit:
    """Read the test part. Without one, `is_entire_set` reads all images in place of a holdout."""
    if is_entire_set and not source.has("test"):
        return StoredSplit.from_images("test", source.read("train"))
    return read_part(source, "test")


def get_set_name(name: str) -> str:
    """Return the last component of `name`, without the suffix of a manifest or an NPZ file."""
    path = Path(name.removeprefix(HF_PREFIX)).expanduser().absolute()
    return path.stem if path.suffix.lower() in SOURCES_BY_SUFFIX and not path.is_dir() else path.name


def check_set_names(setting: str, names: list[str]) -> None:
    set_names = list(map(get_set_name, names))
    for name in (name for name in set_names if set_names.count(name) > 1):
        raise UserError(f"{setting} has two sets that would both be called '{name}'. Rename one of them.")


def _is_arrow_directory(path: Path) -> bool:
    if not path.is_dir() or any(iterate_image_paths(path)):
        return False
    return any(file.suffix in (".arrow", ".parquet") for file in path.rglob("*"))
