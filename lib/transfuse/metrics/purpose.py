"""Task metrics: does a fused image retain the hot objects, highlights, colour and detail?

Images are registered 8-bit arrays, (H, W) or (H, W, 3) RGB, and thresholds are in grey levels. A
useless result can win any one metric, so read a task's metrics together. Each metric's function is
named after its column in the tables. `planted.py` has the metrics that fuse again.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce

import cv2
import numpy as np
from numpy import ndarray as Array

RING_WIDTH = 8  # pixels around a hot object that count as its surroundings
MIN_OBJECT_AREA = 30  # pixels
MIN_OBJECT_CONTRAST = 15  # grey levels, in the thermal image
SUFFICIENT_CONTRAST = 30  # grey levels, in the fused image


def compute_float_luma(image: Array) -> Array:
    """Return the BT.601 luma as float32 (H, W), on the scale of `image`."""
    return (image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)).astype("f4")


def apply_gaussian_blur(image: Array, sigma: float) -> Array:
    """Return `image` as float32, blurred with a standard deviation of `sigma` pixels."""
    return cv2.GaussianBlur(np.asarray(image, np.float32), (0, 0), sigma)


def dilate_square(image: Array, radius: int) -> Array:
    """Replace each pixel by the maximum of the square of side 2 `radius` + 1 around it."""
    return cv2.dilate(image, np.ones((2 * radius + 1, 2 * radius + 1), np.uint8))


def reduce_channels(combine: np.ufunc, image: Array) -> Array:
    """Combine the channels of `image` into one (H, W) array."""
    return reduce(combine, cv2.split(image))


def compute_detail_strength(image: Array) -> Array:
    """Return the local amplitude (H, W) of features a few pixels wide, in grey levels."""
    luma = compute_float_luma(image)
    return apply_gaussian_blur(abs(apply_gaussian_blur(luma, 1) - apply_gaussian_blur(luma, 2)), 2)


def compute_chroma(image: Array) -> Array:
    """Return the largest channel minus the smallest, (H, W). It is zero for a grey image."""
    smoothed = apply_gaussian_blur(image, 2)
    return reduce_channels(np.maximum, smoothed) - reduce_channels(np.minimum, smoothed)


def compute_gradient_magnitude(image: Array) -> Array:
    """Return the smoothed gradient (H, W) of the steepest channel, in grey levels per pixel."""
    smoothed = apply_gaussian_blur(image, 2)
    gx, gy = cv2.Sobel(smoothed, -1, 1, 0), cv2.Sobel(smoothed, -1, 0, 1)
    return np.sqrt(reduce_channels(np.maximum, gx**2 + gy**2)) / 8


def compute_percentage_halved(
    compute_feature: Callable[[Array], Array],
    threshold: float,
    frames: Sequence[Array],
    fused: Array,
) -> float:
    """Return the percentage of pixels at which `fused` has under half of the best frame's feature.

    Only pixels where the best frame's feature exceeds `threshold` count. NaN if there are none.
    """
    best = reduce(np.maximum, map(compute_feature, frames))
    is_lost = (compute_feature(fused) < best / 2)[best > threshold]
    return 100 * float(is_lost.mean()) if is_lost.size else math.nan


def detail_lost(frames: Sequence[Array], fused: Array) -> float:
    """The percentage of clearly detailed pixels that have lost half of their detail."""
    return compute_percentage_halved(compute_detail_strength, 1.5, frames, fused)


def colour_lost(frames: Sequence[Array], fused: Array) -> float:
    """The percentage of strongly coloured pixels that have lost half of their chroma."""
    return compute_percentage_halved(compute_chroma, 40, frames, fused)


def burnt(frames: Sequence[Array], fused: Array) -> float:
    """Pixels per 10,000 that are clipped to white in `fused`, but not in the darkest frame."""
    darkest = reduce(np.minimum, map(compute_float_luma, frames))
    return 10_000 * float(np.mean((compute_float_luma(fused) >= 250) & (darkest < 235)))


def false_edges(frames: Sequence[Array], fused: Array) -> float:
    """Pixels per 10,000 whose gradient far exceeds that of every frame nearby, as in a seam."""
    steepest = reduce(np.maximum, map(compute_gradient_magnitude, frames))
    limit = 1.5 * dilate_square(steepest, 2) + 0.3
    return 10_000 * float(np.mean(compute_gradient_magnitude(fused) > limit))


def heat_lost(thermal: Array, fused: Array) -> list[bool]:
    """For each hot object, whether `fused` has under half of its contrast with its surroundings.

    An object exceeds the thermal image's local median, covers at least 30 pixels, and does not
    touch the border. A contrast of 30 grey levels in `fused` is always sufficient.
    """
    thermal, fused = compute_float_luma(thermal), compute_float_luma(fused)
    excess = apply_gaussian_blur(thermal, 1) - cv2.medianBlur(thermal.astype(np.uint8), 61)
    is_hot = excess > max(MIN_OBJECT_CONTRAST, 7.5 * np.median(abs(excess)))
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(is_hot.astype(np.uint8))
    is_lost = []
    for label, (left, top, width, height, area) in enumerate(statistics[1:], 1):
        right, bottom = left + width + RING_WIDTH, top + height + RING_WIDTH
        is_inside = (
            min(left, top) >= RING_WIDTH and right <= labels.shape[1] and bottom <= len(labels)
        )
        if area < MIN_OBJECT_AREA or not is_inside:
            continue
        box = np.s_[top - RING_WIDTH : bottom, left - RING_WIDTH : right]
        target = labels[box] == label
        ring = dilate_square(target.astype(np.uint8), RING_WIDTH).astype(bool) & ~is_hot[box]
        contrast, retained = (x[box][target].mean() - x[box][ring].mean() for x in (thermal, fused))
        if contrast >= MIN_OBJECT_CONTRAST:
            is_lost.append(bool(retained < min(contrast / 2, SUFFICIENT_CONTRAST)))
    return is_lost
