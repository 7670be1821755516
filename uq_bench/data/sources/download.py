"""Atomic, checksum-verified download and extraction of dataset files."""

from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory

from torchvision.datasets.utils import check_md5, extract_archive

from uq_bench.core.errors import UserError
from uq_bench.core.locks import create_file_lock
from uq_bench.data.sources.transfer import resume_transfer

MAX_CHECKSUM_ATTEMPTS = 2


@dataclass(frozen=True)
class RemoteFile:
    """The file at `url` with checksum `md5`, and its local `path`."""

    url: str
    md5: str
    path: Path

    def fetch(self, allow_download: bool) -> Path:
        if self.path.exists():
            return self.path
        if not allow_download:
            raise self._create_missing_error("download=false")
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with create_file_lock(f"{self.path}.lock"):
                if not self.path.exists():
                    self._download()
        except (OSError, HTTPException) as error:
            cause = f"the download failed: {error}; the same command resumes it"
            raise self._create_missing_error(cause) from None
        return self.path

    def unpack(self, name: str, allow_download: bool) -> Path:
        """Extract the top-level directory `name` next to the archive, unless it exists, and return it."""
        directory = self.path.with_name(name)
        if directory.is_dir():
            return directory
        if not check_md5(self.fetch(allow_download), self.md5):
            raise UserError(
                f"{self.path} fails the official MD5 checksum. Delete it and download it from {self.url}."
            )
        try:
            with create_file_lock(f"{self.path}.lock"):
                if not directory.is_dir():
                    with TemporaryDirectory(prefix=".", dir=directory.parent) as temp_directory:
                        extract_archive(self.path, temp_directory)
                        Path(temp_directory, name).rename(directory)
        except OSError as error:
            raise UserError(
                f"Cannot unpack {self.path} ({error.strerror}). Unpack it in place, or set paths.data "
                "to a writable directory with enough free space."
            ) from None
        return directory

    def _download(self) -> None:
        """Download to `path`. On a checksum mismatch, discard the partial file and restart from byte 0."""
        partial_path = self.path.with_name(f"{self.path.name}.partial")
        for _ in range(MAX_CHECKSUM_ATTEMPTS):
            resume_transfer(self.url, partial_path)
            if check_md5(partial_path, self.md5):
                partial_path.replace(self.path)
                return
            partial_path.unlink()
        raise self._create_missing_error(f"the downloaded file's MD5 checksum is not {self.md5}")

    def _create_missing_error(self, cause: str) -> UserError:
        return UserError(
            f"{self.path.name} is missing ({cause}). Get it from {self.url} and put it in "
            f"{self.path.parent}, or set paths.data to the directory that contains your datasets."
        )
