"""Choice of the frame whose field of view a fused focus stack has.

Registration leaves a band along the border that some frames do not cover. If only defocused frames
cover it, it stays blurred. The best view is the one that loses the least sharpness in that band.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy import ndarray as Array

from transfuse.registration.warping import Size, get_corners

POINTS_PER_SIDE = 16  # border points at which the band is measured
MAX_SIDE = 1000  # frames are halved until they are at most this long
SHARPNESS_SIDE = 16  # cells per side of a frame's sharpness map
# A band counts this much even where no sharpness is lost, so that ties go to the narrowest view.
BAND_WEIGHT = 0.03
# The first frame is kept unless another's loss is below this fraction, minus this many pixels.
LOSS_RATIO, LOSS_MARGIN = 0.9, 0.07


def compute_sharpness_map(luma: Array) -> Array:
    """Return the mean absolute Laplacian in each cell of a coarse square grid, as float32.

    `luma` is an unregistered frame, (H, W) uint8 or float32 on 0..1.
    """
    white = 255 if luma.dtype == np.uint8 else 1
    while max(luma.shape) > MAX_SIDE:  # which also reduces noise
        luma = cv2.resize(luma, (max(1, luma.shape[1] // 2), max(1, luma.shape[0] // 2)))
    detail = np.abs(cv2.Laplacian(luma, cv2.CV_32F, scale=1 / white))
    return cv2.resize(detail, (SHARPNESS_SIDE, SHARPNESS_SIDE), interpolation=cv2.INTER_AREA)


def compute_border_loss(sharpness_maps: Array, transforms: Array, size: Size) -> float:
    """Return the RMS width, in pixels, of a view's border band, weighted by the sharpness lost.

    `sharpness_maps` is (N, side, side), and `transforms` is (N, 3, 3), from the view to each frame.
    """
    corners, extent = get_corners(size), np.array(size[1::-1])
    border = np.linspace(corners, np.roll(corners, 1, 0), POINTS_PER_SIDE, endpoint=False)
    homogeneous = np.insert(border.reshape(-1, 2), 2, 1, axis=1) @ transforms.transpose(0, 2, 1)
    points = homogeneous[..., :2] / homogeneous[..., 2:] + 0.5  # (N, P, 2), from the outer corner
    depths = np.maximum(-points, points - extent).max(axis=2).clip(min=0)  # outside each frame
    cells = (points / extent * SHARPNESS_SIDE).astype(int).clip(0, SHARPNESS_SIDE - 1)
    sharpness = sharpness_maps[np.arange(len(transforms))[:, None], cells[..., 1], cells[..., 0]]

    # From the border inwards, the frames begin in order of depth, and the best sharpness rises.
    order = depths.argsort(axis=0)
    available = np.maximum.accumulate(np.take_along_axis(sharpness, order, 0))
    widths = np.diff(np.take_along_axis(depths, order, 0), axis=0)
    lost = (available[-1] - available[:-1]) / (available[-1] + 0.2 * available[-1].mean() + 1e-9)
    # Squared, because a slightly softer band is not noticed, whereas a blurred one is.
    band = (widths * (lost**2 + BAND_WEIGHT)).sum(axis=0)  # (P,)
    return float(np.sqrt(np.mean(band**2)))  # one wide band shows more than several narrow ones


def select_focus_view(
    sharpness_maps: Sequence[Array], transforms: Sequence[Array], size: Size
) -> int:
    """Return the index of the frame whose view loses the least sharpness along its border.

    Each frame has a map from `compute_sharpness_map`, and a 3x3 transform from any common frame,
    in pixels of `size`.
    """
    maps = np.stack(sharpness_maps)
    losses = [
        compute_border_loss(maps, np.stack(transforms) @ np.linalg.inv(transform), size)
        for transform in transforms
    ]
    return int(np.argmin(losses)) if min(losses) < LOSS_RATIO * losses[0] - LOSS_MARGIN else 0
