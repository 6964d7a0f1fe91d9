"""Automatic labels of an infrared training pair: what must look hot, and what must not.

Images are (S, S) on 0..255. `connected` and `ambient` are the thermal image's two backgrounds from
`learned_pyramid.features.compute_terrain`.
"""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy import ndarray as Array
from numpy.random import Generator

from transfuse.datasets.synthetic.primitives import blur_image
from transfuse.metrics.purpose import dilate_square

MAX_OBJECTS = 8  # hot objects that are measured in one scene
CLEAR_CONTRAST = 0.2  # a hot object is obvious when it is this much brighter than its surroundings
MAX_BOOST = 2.5  # a faint object gains at most this multiple of its own contrast


@dataclass
class WarmRegions:
    """The connected regions that are warmer than their surroundings. Every array is (S, S)."""

    thermal: Array  # smoothed
    excess: Array  # its height above the local median
    dome: Array  # its height above `connected`
    height: Array  # its height above `ambient`
    threshold: float  # the `excess` of a hot pixel
    visible_median: Array
    is_near_sky: Array
    is_fringe: Array  # warm only beside a cold area, and in no region
    labels: Array  # 0 outside the regions

    @cached_property
    def areas(self) -> Array:
        """Each region's pixel count, indexed by its label."""
        return np.bincount(self.labels.ravel())

    def compute_means(self, image: Array) -> Array:
        """Return the mean of `image` in each region, indexed by its label."""
        return np.bincount(self.labels.ravel(), image.ravel()) / self.areas.clip(1)


@dataclass
class RegionClasses:
    """Masks over the labels of `WarmRegions`."""

    is_object: Array  # must be brighter than its surroundings
    is_measured: Array  # an object that the heat loss may measure
    is_isolated: Array  # an object that is warmer than its surroundings on all sides
    is_in_highlight: Array  # an object whose surroundings leave no headroom below white
    is_skyline: Array  # no object: a treetop or a roof
    is_silhouette: Array  # an isolated part of the skyline, which must stay dark


def find_hot_objects(
    frames: Array, connected: Array, ambient: Array, is_sign: Array, rng: Generator
) -> tuple[Array, Array]:
    """Label a uint8 (thermal, visible) pair, (2, S, S). The mask `is_sign` holds no hot object.

    Returns two arrays, for images on 0..1. The first, (5, S, S), holds how far each hot object
    rises above its surroundings; a boost that makes faint, isolated objects obvious; and masks of
    the objects in highlights, of the skyline, and of where only the visible image should show. The
    second holds kernels, (MAX_OBJECTS, S, S): see `create_contrast_kernel`.
    """
    regions = find_warm_regions(frames, connected, ambient, is_sign, rng)
    classes, labels = classify_regions(regions, frames[1]), regions.labels

    kernels = np.zeros((MAX_OBJECTS, *labels.shape), np.float32)
    objects = rng.permutation(np.flatnonzero(classes.is_object))
    for kernel, n in zip(kernels, objects[classes.is_measured[objects]], strict=False):
        kernel[:] = create_contrast_kernel(labels == n, regions.excess / regions.threshold, rng)

    factors = 0.01 * classes.is_object.astype(np.float32)
    contrasts = regions.compute_means(regions.excess)[classes.is_isolated]
    factors[classes.is_isolated] = np.clip(CLEAR_CONTRAST * 255 / contrasts - 1, 0.01, MAX_BOOST)
    factor = blur_image(cv2.dilate(factors[labels], np.ones((3, 3))), 1)
    heat = np.minimum(regions.excess, 1.5 * regions.dome).clip(0) * (100 * factor).clip(0, 1) / 255

    # Twigs and roofs that a clipped sky hides would come out whiter than that sky.
    is_clipped_skyline = regions.is_near_sky & (frames[1] > 240) & dilate_mask(frames[1] < 200, 32)
    is_visible_only = is_sign | (is_clipped_skyline & ~classes.is_isolated[labels])
    masks = (
        classes.is_in_highlight[labels],
        is_visible_only | regions.is_fringe | classes.is_skyline[labels],
        is_visible_only | classes.is_silhouette[labels],
    )
    return np.array([heat, factor * heat, *masks], np.float32), kernels


def find_warm_regions(
    frames: Array, connected: Array, ambient: Array, is_sign: Array, rng: Generator
) -> WarmRegions:
    """Segment a pair's thermal image, with a random window and threshold."""
    thermal = blur_image(frames[0].astype(np.float32), 0.8)
    window = 2 * int(rng.integers(13, 34)) + 1
    excess = thermal - compute_local_median(frames[0], window)
    threshold = max(rng.uniform(10, 15), rng.uniform(5, 7.5) * np.median(np.abs(excess[::2, ::2])))
    # A wide, even object raises that median itself, and shows only above its background.
    dome, height = thermal - connected, thermal - ambient
    excess = np.maximum(excess, cv2.morphologyEx(dome, cv2.MORPH_OPEN, np.ones((21, 21))))
    is_warm = (excess > 0.55 * threshold) & ~is_sign  # a body is cooler than its face

    is_sky = (frames[1] > 150) & (thermal < ambient - (0.4 * ambient).clip(10, 25))
    is_near_sky = dilate_mask(~dilate_mask(~is_sky, 4), 28)
    is_fringe = is_warm & ((dome < 0.2 * excess) | (is_near_sky & (height < 30)))
    _, labels = cv2.connectedComponents((is_warm & ~is_fringe).view(np.uint8))
    visible_median = compute_local_median(frames[1], window)
    return WarmRegions(
        thermal, excess, dome, height, threshold, visible_median, is_near_sky, is_fringe, labels
    )


def classify_regions(regions: WarmRegions, visible: Array) -> RegionClasses:
    """Decide which regions are hot objects, and which belong to the skyline."""
    compute_means, labels, areas = regions.compute_means, regions.labels, regions.areas
    contrast, height, luma = map(compute_means, (regions.excess, regions.height, visible))
    is_above_ambient = height > 0.4 * contrast
    is_against_sky = compute_means(regions.is_near_sky) > 0.2
    surroundings = compute_means(regions.visible_median)
    darkness, headroom = surroundings - luma, 255 - surroundings
    # Against a bright sky, a dark silhouette is plainer than any brightening could be.
    lacks_headroom = (darkness > np.maximum(headroom, 25)) & (is_against_sky | ~is_above_ambient)
    is_skyline = lacks_headroom | (~is_above_ambient & (darkness > 4))

    hot_areas = np.bincount(labels[regions.excess > regions.threshold], minlength=len(areas))
    is_object = ~is_skyline & (hot_areas >= np.maximum(20, areas // 5))
    is_object &= compute_means(regions.dome) > 0.4 * contrast
    is_object &= ~is_against_sky | (luma < 235) | (height > 60)
    is_object[0] = is_skyline[0] = False

    is_isolated = is_above_ambient & (is_object | (is_skyline & lacks_headroom & (hot_areas >= 20)))
    for n in np.flatnonzero(is_isolated):
        is_isolated[n] = has_cooler_ring(regions.thermal, labels == n, regions.threshold)

    background = compute_means(cv2.morphologyEx(visible, cv2.MORPH_CLOSE, np.ones((21, 21))))
    is_away_from_sky = compute_means(dilate_mask(regions.is_near_sky, 4)) == 0
    is_distinct = is_above_ambient & (is_isolated | (is_away_from_sky & (contrast > 20)))
    return RegionClasses(
        is_object=is_object,
        is_measured=is_object & (is_isolated | ~is_against_sky),
        is_isolated=is_object & is_isolated,
        is_in_highlight=is_object & is_distinct & (background > 205) & (headroom < 100),
        is_skyline=is_skyline,
        is_silhouette=is_skyline & is_isolated,
    )


def dilate_mask(mask: Array, radius: int) -> Array:
    """Extend a boolean mask by `radius` pixels along each axis."""
    return dilate_square(mask.view(np.uint8), radius).view(bool)


def has_cooler_ring(thermal: Array, mask: Array, threshold: float) -> bool:
    """Return whether nine tenths of a ring around `mask` are cooler, by half the `threshold`.

    An object at the image's border is not isolated: it may be part of a large area.
    """
    if mask.sum() > mask[1:-1, 1:-1].sum():
        return False
    ring = dilate_mask(mask, 8) & ~mask
    return bool((thermal[ring] < thermal[mask].mean() - threshold / 2).mean() > 0.9)


def compute_local_median(image: Array, window: int) -> Array:
    """Return the float32 median of a uint8 image over squares of about 2 `window` pixels."""
    median = cv2.medianBlur(np.ascontiguousarray(image[::2, ::2]), window)
    return cv2.resize(median, image.shape[::-1]).astype(np.float32)


def create_contrast_kernel(mask: Array, excess: Array, rng: Generator) -> Array:
    """Return (S, S) weights. The sum of an image times them is the contrast of the object `mask`.

    They measure all of the object, or its hot or its cool part, against a ring of a random width.
    `excess` is each pixel's height above its surroundings, and hot pixels have more than 1.
    """
    core = excess > 1.3
    part = mask & (True, core, core, ~core)[rng.integers(4)]
    body = part if part.sum() >= 15 else mask
    ring = dilate_mask(body, int(rng.integers(4, 11))) & ~mask & (excess < 1)
    return body / np.float32(body.sum()) - ring / np.float32(max(1, ring.sum()))
