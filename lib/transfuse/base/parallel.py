"""Multithreaded array operations on strips of rows.

NumPy and OpenCV release the GIL, so threads run in parallel. A strip fits in the CPU cache, which
gains more than a second core does, and its temporary arrays do not grow with the image.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

import cv2

T = TypeVar("T")
R = TypeVar("R")


def split_into_strips(
    height: int, width: int, pixels: int = 1 << 17, min_rows: int = 1
) -> list[slice]:
    """Split `height` rows into equal slices of about `pixels` pixels, at least `min_rows` rows."""
    count = max(1, min(height // min_rows, round(height * width / pixels)))
    return [slice(height * i // count, height * (i + 1) // count) for i in range(count)]


def map_over_strips(function: Callable[[slice], R], height: int, width: int) -> list[R]:
    """Apply `function` to each strip of rows. Small images skip the cost of starting threads."""
    strips = split_into_strips(height, width)
    return parallel_map(function, strips) if len(strips) > 4 else list(map(function, strips))


def parallel_map(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Map on OpenCV's number of threads, at most 8, under the caller's `numpy.errstate`."""
    items = list(items)
    thread_count = min(cv2.getNumThreads(), len(items), 8)
    if thread_count < 2:
        return [function(item) for item in items]
    with ThreadPoolExecutor(thread_count) as pool:
        futures = [pool.submit(copy_context().run, function, item) for item in items]
        return [future.result() for future in futures]
