"""Grey-scale morphology with square windows, on the last two axes of a tensor.

A band-pass filter responds to every edge, a skyline included. An opening separates compact bright
features from steps: an image minus its opening, the top hat, is zero along a step.
"""

import cv2
import numpy as np
import torch.nn.functional as F
from torch import Tensor

from transfuse.learned_pyramid.pyramid import apply_to_planes, can_use_opencv


def compute_dilation(x: Tensor, radius: int) -> Tensor:
    """Replace each pixel by the maximum of the square of side 2 `radius` + 1 around it."""
    side = 2 * radius + 1
    if can_use_opencv(x):
        window = np.ones((side, side), np.uint8)
        return apply_to_planes(lambda plane, output: cv2.dilate(plane, window, output), x, x.shape)
    planes = F.max_pool2d(x.reshape(-1, 1, *x.shape[-2:]), (1, side), 1, (0, radius))
    return F.max_pool2d(planes, (side, 1), 1, (radius, 0)).view(x.shape)


def compute_opening(x: Tensor, radius: int, margin: int = 0) -> Tensor:
    """Remove the bright features that the window does not fit into, and dilate by `margin`."""
    return compute_dilation(-compute_dilation(-x, radius), radius + margin)


def compute_closing(x: Tensor, radius: int) -> Tensor:
    """Fill the dark features that the window does not fit into."""
    return -compute_opening(-x, radius)


def compute_reconstruction(marker: Tensor, x: Tensor, steps: int) -> Tensor:
    """Grow `marker` under `x`, by one pixel in each of `steps`: a geodesic dilation.

    From an opening of `x`, it restores what protrudes from a large area at that area's level, such
    as a treetop. A feature that is brighter than everything around it is not restored.
    """
    for _ in range(steps):
        marker = compute_dilation(marker, 1).minimum(x)
    return marker
