import pytest

from uq_bench.core.errors import UserError
from uq_bench.core.files import (
    is_managed_file,
    move_output,
    record_output,
    remove_output,
    reserve_output,
    write_atomically,
    write_output,
)


def test_file_appears_only_after_write_completes(tmp_path):
    path = tmp_path / "results.csv"
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("new")
        assert temporary_path.suffix == ".csv" and not path.exists()
    assert path.read_text() == "new" and list(tmp_path.iterdir()) == [path]


def test_an_interrupted_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "results.csv"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), write_atomically(path) as temporary_path:
        temporary_path.write_text("ne")
        raise KeyboardInterrupt
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


def write_text(path, text):
    with write_output(path) as temporary_path:
        temporary_path.write_text(text)


@pytest.mark.parametrize("name", ["a.csv", "two words\n.csv", "tables/grün.csv"])
def test_output_is_replaceable_until_user_edits_it(tmp_path, name):
    path = tmp_path / name
    write_text(path, "first")
    write_text(tmp_path / "other.csv", "other")
    write_text(path, "second")
    assert path.read_text() == "second"
    path.write_text("edited")
    with pytest.raises(UserError, match="Refusing to replace"):
        write_text(path, "third")
    remove_output(path)
    move_output(path, tmp_path / "moved")
    assert path.read_text() == "edited"


def test_symlink_directory_and_file_as_parent_raise_user_error(tmp_path):
    write_text(tmp_path / "link", "output")
    (tmp_path / "link").rename(tmp_path / "file")
    (tmp_path / "link").symlink_to("file")
    (tmp_path / "directory").mkdir()
    for name in ("link", "directory", "file/output"):
        with pytest.raises(UserError, match="Refusing to replace"):
            write_text(tmp_path / name, "new")


def test_a_reservation_ends_when_the_content_is_recorded(tmp_path):
    path = tmp_path / "run.log"
    reserve_output(path)
    path.write_text("written by a library")
    assert is_managed_file(path)
    record_output(path)
    path.write_text("edited")
    assert not is_managed_file(path)
