"""Box and guided filters on (H, W) float32 arrays."""

from functools import partial

import cv2
from numpy import ndarray as Array

from transfuse.core.guided_filter import apply_guided_filter
from transfuse.image.tiles import compute_by_strips


def box_filter(x: Array, radius: int) -> Array:
    """Return the mean over a square window, 2 * radius + 1 pixels wide."""
    return cv2.blur(x, (2 * radius + 1,) * 2)


def apply_guided_filter_by_strips(p: Array, guide: Array, radius: int, epsilon: float) -> Array:
    """Run `apply_guided_filter` with a box window of `radius`, strip by strip on all cores."""
    window_mean = partial(box_filter, radius=radius)

    def filter_strip(rows: slice) -> Array:
        return apply_guided_filter(p[rows], guide[rows], window_mean, epsilon)

    return compute_by_strips(filter_strip, p.shape, 2 * radius, 1 << 20)
