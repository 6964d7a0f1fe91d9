"""OpenCV's versions of the image operations that `core.decision` calls, for one image on the CPU.

Tensors are (1, 1, H, W), and share their memory with the arrays. The results are those of
`core.filters` and `core.morphology`, except that OpenCV approximates distances to about 2%.
"""

import cv2
import numpy as np
import torch
from numpy import ndarray as Array
from torch import Tensor

from transfuse.core.decision import ImageOperations


def view_as_tensor(image: Array) -> Tensor:
    """View an (H, W) array as a (1, 1, H, W) tensor."""
    return torch.from_numpy(image)[None, None]


def view_as_array(image: Tensor) -> Array:
    """View a (1, 1, H, W) tensor as an (H, W) array. A boolean mask becomes uint8."""
    array = image[0, 0].numpy()
    return array.view(np.uint8) if array.dtype == bool else array


def _filter_separable(image: Tensor, kernel_x: Tensor, kernel_y: Tensor) -> Tensor:
    filtered = cv2.sepFilter2D(view_as_array(image), -1, kernel_x.numpy(), kernel_y.numpy())
    return view_as_tensor(filtered)


def _open_mask(mask: Tensor, radius: int) -> Tensor:
    disk = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)
    return view_as_tensor(cv2.morphologyEx(view_as_array(mask), cv2.MORPH_OPEN, disk).view(bool))


def _label_components(mask: Tensor) -> Tensor:
    return view_as_tensor(cv2.connectedComponents(view_as_array(mask))[1]).long()


def _fill_from_nearest(values: Tensor, valid: Tensor) -> Tensor:
    invalid = view_as_array(~valid)
    if invalid.all() or not invalid.any():
        return values
    _, nearest = cv2.distanceTransformWithLabels(
        invalid, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    # OpenCV numbers the valid pixels from 1, in row-major order.
    return view_as_tensor(view_as_array(values)[invalid == 0][nearest - 1])


OPENCV_OPERATIONS = ImageOperations(
    _filter_separable, _open_mask, _label_components, _fill_from_nearest
)
