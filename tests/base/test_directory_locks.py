"""The lease on a directory, between processes."""

import errno
import subprocess
import sys

import pytest

from transfuse import InputError
from transfuse.base import locks

LOCK_SCRIPT = """
import os, pathlib, socket, sys
socket.gethostname = lambda: "another-node"
from transfuse.base import locks
locks.LEASE_SECONDS = float(sys.argv[2])
with locks.lock_directory(pathlib.Path(sys.argv[1])):
    os._exit(0)
"""


def lock_and_exit_without_release(directory):
    arguments = [sys.executable, "-c", LOCK_SCRIPT, directory, str(locks.LEASE_SECONDS)]
    return subprocess.run(arguments, capture_output=True, text=True)


@pytest.mark.skipif(sys.platform == "win32", reason="needs fcntl")
def test_lease_from_dead_node_expires_without_flock(tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.5)
    assert lock_and_exit_without_release(tmp_path).returncode == 0
    assert "another-node" in (tmp_path / ".lease").read_text()
    monkeypatch.setattr("fcntl.flock", flock)
    with locks.lock_directory(tmp_path):
        assert "another-node" not in (tmp_path / ".lease").read_text()


def test_second_process_cannot_lock_directory_in_use(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 3.0)
    with locks.lock_directory(tmp_path) as validate_lease:
        result = lock_and_exit_without_release(tmp_path)
        validate_lease()
    assert "another run is training in this directory" in result.stderr


def test_validate_lease_raises_once_lease_file_is_deleted(tmp_path):
    with locks.lock_directory(tmp_path) as validate_lease:
        (tmp_path / ".lease").unlink()
        with pytest.raises(InputError, match="lost its lease"):
            validate_lease()
