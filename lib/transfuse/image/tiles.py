"""Running a whole-image function on overlapping tiles or strips, to bound its memory."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
from numpy import ndarray as Array

from transfuse.base.parallel import parallel_map, split_into_strips

Box = tuple[slice, slice]  # rows and columns


@dataclass(frozen=True)
class Tile:
    """One of the overlapping rectangles that cover an image."""

    core: Box  # the cores cover the image exactly once
    outer: Box  # the core with its margin, clipped at the image's border

    def compute_blend_weights(self, size: tuple[int, int], width: int) -> Array:
        """Return weights over `outer` that cross-fade with the adjacent tiles over `width` pixels.

        All tiles' weights sum to 1 over an image of `size`.
        """
        ramps = []
        for core, outer, length in zip(self.core, self.outer, size, strict=True):
            x = np.arange(outer.start, outer.stop, dtype=np.float32) + 0.5
            rise = np.clip((x - core.start) / width + 0.5, 0, 1) if core.start else np.ones_like(x)
            fall = np.clip((core.stop - x) / width + 0.5, 0, 1) if core.stop < length else 1
            ramps.append(rise * fall)
        return np.outer(*ramps)


def split_into_tiles(size: tuple[int, int], side: int, margin: int, grid: int = 1) -> list[Tile]:
    """Cover an image of `size` with tiles whose cores are about `side` pixels a side.

    Outer boxes add `margin` pixels on each side, and start at multiples of `grid`.
    """

    def split_axis(length: int) -> list[tuple[slice, slice]]:
        count = -(-length // side)
        cuts = ((length * i // count - margin) // grid * grid + margin for i in range(1, count))
        return [
            (slice(start, stop), slice(max(0, start - margin), min(length, stop + margin)))
            for start, stop in pairwise([0, *cuts, length])
        ]

    return [Tile(*zip(*spans, strict=True)) for spans in product(*map(split_axis, size))]


def compute_by_strips(
    function: Callable[[slice], Array],
    size: tuple[int, ...],
    receptive_radius: int,
    strip_pixels: int,
    *,
    threads: bool = True,
) -> Array:
    """Return the float32 (H, W) image `function(all rows)`, computed in strips.

    A strip has about `strip_pixels` pixels. The result is exact if no output row depends on input
    rows more than `receptive_radius` away.
    """
    result = np.empty(size[:2], np.float32)

    def compute_strip(rows: slice) -> None:
        top = max(0, rows.start - receptive_radius)
        padded = function(slice(top, rows.stop + receptive_radius))
        result[rows] = padded[rows.start - top : rows.stop - top]

    strips = split_into_strips(size[0], size[1], strip_pixels, 4 * receptive_radius)
    list((parallel_map if threads else map)(compute_strip, strips))
    return result
