"""Atomic writes: a file is either complete or absent, whatever its format."""

import os
import secrets
import shutil
import socket
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from transfuse.base.errors import InputError, reraise_as_input_error

PathLike = str | os.PathLike[str]


def has_suffix(path: PathLike, suffixes: tuple[str, ...]) -> bool:
    """Return whether `path` ends in one of the lower-case `suffixes`, ignoring its case."""
    return os.fspath(path).lower().endswith(suffixes)


def create_exists_error(path: Path) -> InputError:
    """Return the error for an output that exists and may not be replaced."""
    return InputError(f"{path}: already exists; --overwrite (overwrite=True) replaces it")


@contextmanager
def write_atomically(path: Path, *, overwrite: bool = True) -> Iterator[Path]:
    """Yield a hidden temporary path with the suffix of `path`, and on success rename it to `path`.

    A symbolic link stays, and its target is written. Without `overwrite`, a file at `path` raises
    an InputError, even if another process created it during the write.

    Write through Python's file objects, which raise when the disk is full. Image libraries that
    open the file themselves may report success, hang or abort instead.
    """
    target = Path(os.path.realpath(path))
    remove_abandoned_files(target.parent)
    suffix = "".join(path.suffixes[-2:])[-16:]
    name = f"{get_temporary_prefix()}{os.getpid()}-{secrets.token_hex(4)}{suffix}"
    temporary_path = target.with_name(name)
    try:
        with reraise_as_input_error(f"{path}: cannot be written"):
            yield temporary_path
            with temporary_path.open("r+b") as file:
                os.fsync(file.fileno())
            if not overwrite:
                try:  # only one process can create it; hard links would fail on memory cards
                    target.touch(exist_ok=False)
                except FileExistsError:
                    raise create_exists_error(path) from None
            elif target.is_file() and target.stat().st_mode != temporary_path.stat().st_mode:
                shutil.copymode(target, temporary_path)  # a private file stays private
            temporary_path.replace(target)
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def get_temporary_prefix() -> str:
    """Return how this host's temporary file names begin. The writer's process ID follows."""
    return f".partial-{zlib.crc32(socket.gethostname().encode()):08x}-"


@cache
def remove_abandoned_files(directory: Path) -> None:
    """Delete the temporary files of this host's killed processes, once for each directory."""
    if os.name != "posix":  # elsewhere, os.kill cannot probe a process without ending it
        return
    prefix = get_temporary_prefix()
    for path in directory.glob(f"{prefix}*"):
        with suppress(OSError, ValueError, OverflowError):
            try:
                os.kill(int(path.name.removeprefix(prefix).partition("-")[0]), 0)
            except ProcessLookupError:
                path.unlink()
