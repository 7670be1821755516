"""User images that a CSV or Parquet table lists, with their labels, splits and groups."""

from pathlib import Path
from typing import Any

from uq_bench.core.errors import UserError
from uq_bench.data.sources.annotated import AnnotatedImages, Role
from uq_bench.data.sources.manifest_table import ManifestReader
from uq_bench.data.sources.preprocessing import ImagePreprocessor
from uq_bench.data.sources.source import Storage
from uq_bench.data.sources.user_images import resolve_file


class Manifest(AnnotatedImages):
    """The images that the table `root` lists. conf/dataset/manifest.yaml documents the options."""

    def __init__(
        self,
        name: str,
        storage: Storage,
        framing: ImagePreprocessor | None = None,
        *,
        root: str | None,
        path_column: str = "auto",
        label_column: str = "auto",
        split_column: str | None = "auto",
        group_column: str | None = "auto",
        image_directory: str = ".",
        path_suffix: str = "",
        role: Role = "task",
        **options: Any,
    ) -> None:
        self.root = resolve_file(root, "manifest", "a CSV or Parquet file")
        columns = {"path": path_column, "label": label_column, "split": split_column, "group": group_column}
        reader = ManifestReader(self.root, columns, Path(image_directory).expanduser(), path_suffix, role)
        try:
            parts = reader.read_parts()
        except UserError as error:
            raise UserError(f"{self.root}: {error}") from None
        except OSError as error:
            raise UserError(f"Cannot read {self.root} ({error.strerror or error}).") from None
        self.notes = reader.notes
        self.index_parts(parts, role)
        super().__init__(name, storage, framing, **options)
