import errno
import os
import subprocess
import sys

import pytest

from bestsubset.errors import InputError
from bestsubset.files import check_writable, replacing, write_text
from bestsubset.studies.simulate import Checkpoint


@pytest.fixture
def old(tmp_path):
    path = tmp_path / "model.json"
    path.write_text("old")
    return path


def test_a_full_disk_leaves_the_old_file_and_nothing_else(old, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match=r"model\.json: No space left"):
        write_text(old, "new")
    assert [path.read_text() for path in old.parent.iterdir()] == ["old"]


def test_ctrl_c_during_a_write_leaves_the_old_file(old):
    with pytest.raises(KeyboardInterrupt), replacing(old) as temporary:
        temporary.write_text("ne")
        raise KeyboardInterrupt
    assert [path.read_text() for path in old.parent.iterdir()] == ["old"]


def test_a_process_that_dies_during_a_write_leaves_the_old_file(old):
    script = """
import os, sys
from bestsubset.files import replacing
with replacing(sys.argv[1]) as temporary:
    temporary.write_text("ne")
    os._exit(9)
"""
    assert subprocess.run([sys.executable, "-c", script, old]).returncode == 9
    assert old.read_text() == "old"


def test_a_link_and_the_permissions_survive(old):
    old.chmod(0o600)
    link = old.with_name("link.json")
    link.symlink_to(old)
    write_text(link, "né")
    assert link.is_symlink()
    assert (old.read_bytes(), old.stat().st_mode & 0o777) == ("né".encode(), 0o600)


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    write_text(pipe, "text")
    assert (os.read(reader, 10), pipe.is_fifo()) == (b"text", True)
    os.close(reader)


@pytest.mark.parametrize(("name", "cause"), [("missing/model.json", "No such"), (".", "folder")])
def test_a_path_that_cannot_be_written_is_found_early(tmp_path, name, cause):
    with pytest.raises(InputError, match=cause):
        check_writable(tmp_path / name)
    check_writable(tmp_path / "model.json")
    assert not list(tmp_path.iterdir())


def test_the_home_folder_is_written_to_as_it_is_read_from(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    check_writable("~/model.json")
    write_text("~/model.json", "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["new"]
    assert Checkpoint("~/study").folder == tmp_path / "study"


def test_a_file_system_that_refuses_chmod_is_still_written_to(old, monkeypatch):
    def refuse(*arguments, **keywords):
        raise PermissionError(errno.EPERM, os.strerror(errno.EPERM))

    monkeypatch.setattr(os, "chmod", refuse)
    write_text(old, "new")
    assert [path.read_text() for path in old.parent.iterdir()] == ["new"]
