"""All allocator, garbage collector and OpenMP tuning.

The `tune_*` functions change process-wide settings, so only commands and notebooks call them,
never the library. They must run before PyTorch is imported.
"""

import ctypes
import gc
import os
import platform
from pathlib import Path
from typing import NoReturn

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # parameters of glibc's mallopt


def tune_for_training() -> None:
    """Let idle OpenMP threads sleep, and keep up to 2 GB of freed memory for the next step."""
    set_openmp_passive_wait()
    retain_freed_memory(2**31 - 1)


def tune_for_command() -> None:
    """Tune a short-lived process for start-up time and for large images."""
    set_openmp_passive_wait()
    retain_freed_memory(128 << 20)
    # Garbage collection while PyTorch is imported would take longer than fusing a small pair.
    gc.set_threshold(1_000_000)
    # Without huge pages for large tensors, page faults take a third of the time at 24 megapixels.
    if Path("/sys/kernel/mm/transparent_hugepage").is_dir():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def set_openmp_passive_wait() -> None:
    """Make OpenMP threads sleep at barriers, unless OMP_WAIT_POLICY is already set.

    By default a thread spins for milliseconds after each operation. On a busy machine it then
    occupies the core that the thread it waits for needs. GOMP_SPINCOUNT keeps a short spin on
    Linux, which is faster on idle cores.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
        os.environ.setdefault("GOMP_SPINCOUNT", "3000")


def retain_freed_memory(max_bytes: int) -> None:
    """Make glibc keep up to `max_bytes` of freed memory, which avoids page faults on reuse."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 32 << 20)  # the largest value that glibc accepts
        mallopt(M_TRIM_THRESHOLD, max_bytes)


def exit_without_teardown() -> NoReturn:
    """Exit with status 0, without interpreter teardown. All output must be flushed already.

    Tearing down PyTorch's modules takes about a fifth of a small fusion job's CPU time.
    """
    os._exit(0)


def release_freed_memory() -> None:
    """Return the free pages of glibc's fragmented heap to the system. Changes no setting."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
