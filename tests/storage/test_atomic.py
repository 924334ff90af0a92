import os
import stat

import pytest

from phenorisk.errors import InputError
from phenorisk.storage import atomic_path

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and links")


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def write(path, text, **options):
    with atomic_path(path, **options) as temporary:
        temporary.write_text(text)


def test_the_file_appears_only_when_complete(tmp_path):
    path = tmp_path / "new" / "scores.csv"
    with atomic_path(path) as temporary:
        temporary.write_text("done")
        assert temporary.suffix == ".csv"
        assert not path.exists()
    assert path.read_text() == "done"
    assert list(path.parent.iterdir()) == [path]


def test_an_interrupted_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "scores.csv"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_path(path) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


@posix
def test_a_new_file_follows_the_umask_and_a_replaced_one_keeps_its_mode(tmp_path):
    (tmp_path / "plain").write_text("")
    path = tmp_path / "atomic"
    write(path, "first")
    assert mode(path) == mode(tmp_path / "plain")
    path.chmod(0o640)
    write(path, "second")
    assert mode(path) == 0o640


@posix
def test_a_private_file_is_never_readable_by_others(tmp_path):
    path = tmp_path / "checkpoint"
    path.write_text("")
    path.chmod(0o644)
    with atomic_path(path, private=True) as temporary:
        assert mode(temporary) == 0o600
    assert mode(path) == 0o600


@posix
def test_a_link_is_written_through(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "real")
    write(tmp_path / "link", "text")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_text() == "text"


def test_an_unwritable_place_is_named(tmp_path):
    with pytest.raises(InputError, match="is a folder"):
        write(tmp_path, "text")
    (tmp_path / "file").write_text("")
    with pytest.raises(InputError, match=r"Cannot write .*inside"):
        write(tmp_path / "file" / "inside", "text")
