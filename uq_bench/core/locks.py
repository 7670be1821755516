"""File locks that the operating system releases when their process dies."""

import errno
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock

from uq_bench.core.errors import UserError

FLOCK_UNSUPPORTED_ERRNOS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


class _NativeFileLock(FileLock):
    def acquire(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().acquire(*args, **kwargs)
        except OSError as error:
            if error.errno not in FLOCK_UNSUPPORTED_ERRNOS:
                raise
            raise UserError(
                f"Cannot lock {self.lock_file}: its file system does not support flock ({error.strerror}). "
                "Mount it with flock support (on Lustre, the flock mount option), or set paths.store, "
                "paths.data or hydra.sweep.dir, whichever contains that path, to another file system."
            ) from None


def create_file_lock(path: Path | str) -> BaseFileLock:
    """Create an unacquired lock on `path`. Acquiring it raises `UserError` if `flock` is unsupported.

    filelock's fallback, a marker file, is disabled: a process on another node cannot detect that the
    marker's owner has died, and would block indefinitely.
    """
    return _NativeFileLock(path, fallback_to_soft=False)
