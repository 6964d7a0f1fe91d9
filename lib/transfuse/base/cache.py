"""Caching a bounded number of frames, so that memory does not grow with the frame count."""

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

T = TypeVar("T")
CACHED_FRAME_COUNT = 4  # frames kept in memory; the others are recomputed on each pass
SMALL_FRAME_PIXELS = 4_000_000  # twice as many decoded frames are kept below this size


def get_frame_capacity(size: tuple[int, int]) -> int:
    """Return how many decoded or registered frames of `size` = (height, width) are cached."""
    return CACHED_FRAME_COUNT * (2 if size[0] * size[1] < SMALL_FRAME_PIXELS else 1)


class FrameCache(Generic[T]):
    """Memoize `compute(index)` for indices below `capacity`, and for the most recent other index.

    Frames are visited in repeated sequential passes, on which an LRU cache would always miss.
    """

    def __init__(self, compute: Callable[[int], T], capacity: int = CACHED_FRAME_COUNT) -> None:
        self.compute, self.capacity = compute, capacity
        self.entries: dict[int, tuple[int, T]] = {}  # slot: (index, value)

    def __call__(self, index: int) -> T:
        slot = min(index, self.capacity)
        if slot not in self.entries or self.entries[slot][0] != index:
            self.entries.pop(slot, None)  # free the old value before the new one is allocated
            self.entries[slot] = index, self.compute(index)
        return self.entries[slot][1]


def cache_in_groups(
    compute_group: Callable[[range], Sequence[T]], count: int, group_size: int, capacity: int
) -> Callable[[int], T]:
    """Return a FrameCache-backed getter for `count` values, computed `group_size` at a time.

    `compute_group(indices)` returns one value per index. The first `capacity` values are kept.
    """
    groups = FrameCache(
        lambda group: compute_group(range(count)[group * group_size : (group + 1) * group_size]),
        capacity // group_size,
    )
    return lambda index: groups(index // group_size)[index % group_size]
