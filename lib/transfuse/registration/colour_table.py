"""A 3D lookup table of RGB offsets, for the colour differences that tone curves cannot express.

Per-channel curves assume that the channels are independent. A camera's colour matrix, automatic
white balance and flash all break that, and the curves then give a fill the wrong hue.
"""

from itertools import product

import cv2
import numpy as np
from numpy import ndarray as Array

NODE_COUNT = 17  # per axis
PRIOR_WEIGHT = 10  # samples with an offset of zero at every node, so unseen colours get none


def fit_colour_table(colours: Array, offsets: Array, weights: Array) -> Array:
    """Return the mean of the `offsets` near each node, as (red, green, blue, 3) float32.

    `colours`, on 0..1, and `offsets` are (N, 3). `weights` is (N,), on 0..1.
    """
    positions, shape = colours.T * (NODE_COUNT - 1), (NODE_COUNT,) * 3
    lower = np.minimum(positions.astype(int), NODE_COUNT - 2)
    corner_weights = 1 - (positions - lower), positions - lower
    columns = np.vstack([np.ones(len(colours)), offsets.T]) * weights
    sums = np.zeros((4, NODE_COUNT**3))
    for r, g, b in product((0, 1), repeat=3):
        nodes = np.ravel_multi_index((lower[0] + r, lower[1] + g, lower[2] + b), shape)
        trilinear = corner_weights[r][0] * corner_weights[g][1] * corner_weights[b][2]
        sums += [np.bincount(nodes, column * trilinear, NODE_COUNT**3) for column in columns]
    return np.asarray((sums[1:] / (sums[0] + PRIOR_WEIGHT)).T.reshape(*shape, 3), np.float32, "C")


def sample_colour_table(table: Array, colours: Array) -> Array:
    """Interpolate `table` trilinearly at (h, w, 3) float32 `colours` on 0..1."""
    red, green, blue = cv2.split(colours * np.float32(NODE_COUNT - 1))
    lower_red = np.minimum(np.floor(red), NODE_COUNT - 2)
    # The (green, blue) planes form one tall image, in which OpenCV interpolates bilinearly.
    planes, rows = table.reshape(-1, NODE_COUNT, 3), lower_red * NODE_COUNT + green
    lower, upper = (
        cv2.remap(planes, blue, rows + offset, cv2.INTER_LINEAR) for offset in (0, NODE_COUNT)
    )
    return np.asarray(lower + (upper - lower) * (red - lower_red)[..., None])
