"""How the default method treats scans in false colour, and images of only part of a scene."""

from functools import reduce

import cv2
import numpy as np
import torch
from numpy import ndarray as Array

from transfuse.image.luma import has_colour
from transfuse.image.stack import Stack
from transfuse.learned_pyramid import pyramid


def get_coverage_masks(stack: Stack) -> dict[int, Array]:
    """Map each frame of a pair that lacks some pixels to its (H, W) mask of valid ones."""
    masks = {k: stack.present(k) for k in range(2)} if len(stack) == 2 else {}
    return {k: mask for k, mask in masks.items() if mask is not None}


def prepare_lumas(stack: Stack, coverage_masks: dict[int, Array]) -> dict[int, Array]:
    """Return the lumas, (H, W) on 0..1, that are fused in place of some frames' own.

    A scan in false colour is raised to the grey scans' luma: see `fusion.raise_false_colour`.
    Missing pixels repeat the nearest valid one, so that their border does not look like an edge.
    """
    lumas = {k: extend_valid_pixels(stack.luma(k), mask) for k, mask in coverage_masks.items()}
    if stack.task == "medical" and stack.colour:
        coloured = [k for k in range(len(stack)) if has_colour(stack.pixels(k))]
        if greys := [k for k in range(len(stack)) if k not in coloured]:
            for k in coloured:
                own = lumas[k] if k in lumas else stack.luma(k)
                lumas[k] = reduce(np.maximum, map(stack.luma, greys), own)
    return lumas


def extend_valid_pixels(luma: Array, valid_mask: Array) -> Array:
    """Return `luma` with each pixel outside `valid_mask` replaced by the nearest one inside."""
    if not valid_mask.any():
        return luma
    _, labels = cv2.distanceTransformWithLabels(
        (~valid_mask).view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    return luma[valid_mask][labels - 1]  # OpenCV numbers the valid pixels in row-major order


def fade_at_coverage_border(F: Array, other: Array, present: Array) -> Array:
    """Return `other` where one of two frames has no pixels, and F elsewhere, without a step.

    Near that border only the broad part of F - other fades out, so objects there stay visible.
    """
    levels = max(1, min(F.shape).bit_length() - 5)
    difference = (F - other) * present
    planes = torch.from_numpy(np.stack([difference, present.astype(np.float32)]))
    small = pyramid.build_gaussian_pyramid(planes, levels)[-1]
    blurred, coverage = pyramid.upsample_levels(small, F.shape, levels).numpy()
    fading = (2 - 2 * coverage).clip(0, 1)  # the coverage is one half on a straight border
    return (other + (difference - fading * blurred / coverage.clip(1e-3, 1)) * present).clip(0, 1)
