"""The index of the largest of several maps, for stacks too deep to hold in memory at once."""

from collections.abc import Iterable

import numpy as np
from numpy import ndarray as Array


def compute_argmax(scores: Iterable[Array]) -> Array:
    """Return the uint16 index of the highest (H, W) map at each pixel. Ties go to the first."""
    remaining = iter(scores)
    best = next(remaining).copy()
    argmax = np.zeros(best.shape, np.uint16)
    for index, score in enumerate(remaining, 1):
        np.maximum(argmax, (score > best) * np.uint16(index), out=argmax)  # the index only grows
        np.maximum(best, score, out=best)
    return argmax
