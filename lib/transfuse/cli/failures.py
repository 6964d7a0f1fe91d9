"""How the commands describe a failure in one line, and how they end on SIGTERM."""

import re
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from transfuse.base.errors import InputError

# OpenCV, PyTorch and Python's threads report a failed allocation only in their message.
OUT_OF_MEMORY_PATTERN = re.compile(
    "insufficient memory|out of memory|allocate memory|bad.alloc|failed to map segment"
    "|can't start new thread",
    re.IGNORECASE,
)


def is_out_of_memory(error: Exception) -> bool:
    """Return whether `error` is any library's report of a failed allocation."""
    return isinstance(error, MemoryError) or bool(OUT_OF_MEMORY_PATTERN.search(str(error)))


def describe_error(error: Exception) -> str:
    """Return a one-line message for `error`."""
    if isinstance(error, InputError | OSError):
        return str(error)
    if is_out_of_memory(error):
        return "not enough memory for images of this size"
    return f"{type(error).__name__}: {' '.join(str(error).split())}"


@contextmanager
def exit_on_sigterm() -> Iterator[None]:
    """Turn SIGTERM into SystemExit, so that a write in progress deletes its temporary file."""
    if threading.current_thread() is not threading.main_thread():  # only it can set a handler
        yield
        return
    previous_handler = signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
