"""Alpha blending of one frame into another, a tile at a time."""

from itertools import product

import cv2
import numpy as np
from numpy import ndarray as Array

from transfuse.base.parallel import parallel_map
from transfuse.image.ranges import Scale
from transfuse.registration.exposure_mapping import ExposureMapping
from transfuse.registration.histogram_matching import match_channels

TILE_SIDE = 256


def blend_source(
    frame: Array,
    scale: Scale,
    source: Array,
    source_scale: Scale,
    weights: Array,
    mapping: ExposureMapping | None,
) -> None:
    """Blend `source` into `frame` in place, through `mapping` if there is one.

    Both are (H, W) or (H, W, channels), in the units of their scales. `weights` is (H, W) uint8:
    255 replaces a pixel, and 0 keeps it. Only the tiles with non-zero weights are computed.
    """
    (height, width), frame, source = weights.shape, np.atleast_3d(frame), np.atleast_3d(source)

    def blend_tile(corner: tuple[int, int]) -> None:
        top, left = corner
        x, y, w, h = cv2.boundingRect(weights[top : top + TILE_SIDE, left : left + TILE_SIDE])
        if w == 0:
            return
        top, left = top + y, left + x
        box = np.s_[top : top + h, left : left + w]
        values = match_channels(source_scale.to_unit(source[box]), frame.shape[2])
        if mapping:
            values = mapping.predict(values, (top, left), (height, width))
        alpha = weights[box][..., None] * np.float32(1 / 255)
        blended = scale.cast(frame[box] * (1 - alpha) + scale.from_unit(values) * alpha)
        np.copyto(frame[box], blended, where=alpha > 0)

    parallel_map(blend_tile, product(range(0, height, TILE_SIDE), range(0, width, TILE_SIDE)))
