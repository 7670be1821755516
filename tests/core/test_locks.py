import errno
import fcntl
import os
from unittest.mock import Mock

import pytest
from filelock import Timeout

from uq_bench.core.errors import UserError
from uq_bench.core.locks import create_file_lock


def test_lock_is_exclusive_until_released(tmp_path):
    path = tmp_path / "new_directory" / "entry.lock"
    with create_file_lock(path), pytest.raises(Timeout):
        create_file_lock(path).acquire(timeout=0)
    with create_file_lock(path).acquire(timeout=0) as lock:
        assert lock.is_locked


@pytest.mark.parametrize("error_code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_file_system_without_flock_raises_user_error(tmp_path, monkeypatch, error_code):
    monkeypatch.setattr(fcntl, "flock", Mock(side_effect=OSError(error_code, os.strerror(error_code))))
    path = tmp_path / "entry.lock"
    with pytest.raises(UserError, match="flock mount option") as raised, create_file_lock(path):
        pass
    assert str(path) in str(raised.value)
