"""Artifact metrics: does a fused image show something that none of its sources has?

Images are registered 8-bit arrays, (H, W) or (H, W, 3) RGB, and thresholds are in grey levels.
Regions are found on thumbnails, so that the values do not depend on the resolution.
"""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from numpy import ndarray as Array
from scipy.optimize import nnls

from transfuse.metrics.purpose import apply_gaussian_blur, compute_float_luma, dilate_square

THUMBNAIL_SIZE = 256  # pixels on the long side
SMOOTHNESS_THRESHOLD = 3.0  # largest local mean deviation of a smooth pixel, in grey levels
MIN_AREA_FRACTION = 0.02  # smaller regions are not measured
SIMPLEX_PENALTY = 1e5  # weight of the least-squares row that makes mixing weights sum to 1


def make_thumbnail(image: Array) -> Array:
    """Return the float32 luma of `image`, resized to `THUMBNAIL_SIZE` on its long side."""
    scale = THUMBNAIL_SIZE / max(image.shape[:2])
    return cv2.resize(
        compute_float_luma(image), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA
    )


def find_smooth_regions(thumbnails: Sequence[Array]) -> list[Array]:
    """Return a boolean (h, w) mask for each large region that is smooth in all `thumbnails`."""
    roughness = np.max(
        [apply_gaussian_blur(abs(x - apply_gaussian_blur(x, 2)), 1) for x in thumbnails], axis=0
    )
    near_texture = dilate_square((roughness >= SMOOTHNESS_THRESHOLD).astype(np.uint8), 1)
    _, labels = cv2.connectedComponents(1 - near_texture, connectivity=4)
    large_labels = np.flatnonzero(np.bincount(labels.ravel()) / labels.size >= MIN_AREA_FRACTION)
    return [labels == label for label in large_labels if label != 0]


def compute_mixture_residual(sources: Sequence[Array], target: Array) -> Array:
    """Return what is left of `target` (N,) after subtracting the closest mix of `sources` (N,).

    The mix has a free offset, and non-negative weights whose sum is at most 1.
    """
    slack = np.zeros(len(target))  # takes the part of the unit sum that no source needs
    design = np.column_stack([*(source - source.mean() for source in sources), slack])
    centred = target - target.mean()
    constraint = np.full(design.shape[1], SIMPLEX_PENALTY)
    weights, _ = nnls(np.vstack([design, constraint]), np.append(centred, SIMPLEX_PENALTY))
    return centred - design @ weights


def compute_halo(frames: Sequence[Array], fused: Array) -> float:
    """Return the RMS shading in smooth regions that no constant mix of `frames` explains.

    In grey levels; lower is better. NaN if no region, such as a sky, is smooth in every frame.
    """
    thumbnails, result = [make_thumbnail(frame) for frame in frames], make_thumbnail(fused)
    residuals = [
        compute_mixture_residual([thumbnail[region] for thumbnail in thumbnails], result[region])
        for region in find_smooth_regions(thumbnails)
    ]
    return math.sqrt(np.square(np.concatenate(residuals)).mean()) if residuals else math.nan


def compute_noise(frames: Sequence[Array], fused: Array) -> float:
    """Return the mean pixel-scale deviation of `fused` in the smooth regions of `frames`.

    In grey levels; lower is better. NaN if no region is smooth in every frame.
    """
    regions = find_smooth_regions([make_thumbnail(frame) for frame in frames])
    if not regions:
        return math.nan
    luma, smooth = compute_float_luma(fused), np.logical_or.reduce(regions).astype(np.uint8)
    smooth = cv2.resize(smooth, luma.shape[::-1], interpolation=cv2.INTER_NEAREST)
    return float(abs(luma - apply_gaussian_blur(luma, 1))[smooth == 1].mean())


def compute_dimming(thermal: Array, visible: Array, fused: Array) -> float:
    """Return the percentage of bright pixels of `visible` that `fused` darkens by over 30 levels.

    Bright means above 128. Pixels near a hot object in `thermal` are excluded, since darkening
    them makes the object visible. Lower is better. NaN if under 2% of the image is bright.
    """
    thermal, visible, fused = map(make_thumbnail, (thermal, visible, fused))
    hot = thermal - cv2.medianBlur(thermal.astype(np.uint8), 31) > 12
    measured = (apply_gaussian_blur(visible, 2) > 128) & (
        dilate_square(hot.astype(np.uint8), 4) == 0
    )
    if measured.mean() < MIN_AREA_FRACTION:
        return math.nan
    return 100 * float(np.mean(apply_gaussian_blur(visible - fused, 2)[measured] > 30))
