"""Detection of moving objects between two registered frames of a bracket.

1. Both frames are mapped to a common intensity scale, on which a static scene is equal in both.
2. Their difference is compared with its typical size at that intensity and local contrast.
3. Glare and saturated colours also cause large differences, but preserve the local structure. A
   pixel with a large difference is a seed only if the two frames' patches are uncorrelated too.
4. Seeds grow into the connected region of smaller differences (hysteresis thresholding).
   Large differences near such a region, in this or another pair of frames, are added.
5. Gaps and holes are closed, so that an object is replaced whole even where it overlaps itself.
"""

from dataclasses import dataclass
from math import ceil

import cv2
import numpy as np
from numpy import ndarray as Array
from numpy.lib.stride_tricks import sliding_window_view

from transfuse.registration.exposure_mapping import SQUARE, compute_channel_max
from transfuse.registration.histogram_matching import (
    build_common_tables,
    fit_tone_curves,
    sample_indices,
)

MIN_NOISE = 1.0  # 8-bit levels, added to the measured median difference
NOISE_FACTOR = 2.5  # the tolerance, in multiples of the typical difference; seeds need twice that
GLARE_TOLERANCE = (
    0.3  # of the common scale's range; seeds need this much more beside clipped pixels
)
PATCH_SIDE = 7
MAX_CORRELATION, MAX_LUMA_CORRELATION = 0.5, 0.6  # of a seed's patches: common and original scale
MAX_PATCH_COUNT = 6000  # if more pixels differ, an evenly spaced sample of them is tested
MIN_SEED_COUNT, MIN_SEED_FRACTION = 5, 0.005  # a region needs this count plus this part of its area
CORE_SEED_WEIGHT = 0.5  # of a seed, in a region that consists of large differences alone
MOTION_RADIUS = 8  # pixels; this near to verified motion, a large difference needs no seeds
CLOSING_RADIUS = 0.25  # times the square root of a region's area
CLIPPED_LUMA, NEARLY_CLIPPED_LUMA = 245, 235  # of a pixel, and of its surroundings


@dataclass
class CommonScalePair:
    """Two frames on a common intensity scale, both (h, w, channels) uint8."""

    source: Array
    target: Array
    gain: float  # levels of the common scale per 8-bit level
    white: float  # the level at which the brighter frame clips


def detect_motion(
    source: Array, target: Array, valid_mask: Array, known_motion: Array | np.bool_ = np.False_
) -> Array:
    """Return the (h, w) bool mask of the pixels at which two frames show different objects.

    `source` and `target` are registered (h, w, channels) uint8 frames of any two exposures, and
    are compared within the (h, w) bool `valid_mask`. `source` will replace the masked pixels.
    `known_motion` is the (h, w) bool mask of the motion found between other frames.
    """
    if min(valid_mask.shape) < PATCH_SIDE or not valid_mask.any():
        return np.zeros_like(valid_mask)
    samples = sample_indices(valid_mask)
    pair = map_to_common_scale(source, target, samples)
    smoothed = [cv2.GaussianBlur(image, (3, 3), 0) for image in (pair.source, pair.target)]
    difference = compute_channel_max(cv2.absdiff(*smoothed)) * valid_mask
    noise, edge_error = estimate_static_difference(pair, difference, samples)

    # Beside a clipped channel, glare and colour crosstalk brighten what the curves predict.
    brightest = cv2.min(compute_channel_max(pair.source), compute_channel_max(pair.target))
    _, clipped = cv2.threshold(brightest, ceil(0.9 * pair.white) - 1, 255, cv2.THRESH_BINARY)
    glare = cv2.blur(cv2.dilate(clipped, SQUARE), (7, 7))
    tolerance = cv2.addWeighted(noise, NOISE_FACTOR, edge_error, NOISE_FACTOR, 0)
    seed_threshold = cv2.addWeighted(tolerance, 2, glare, GLARE_TOLERANCE * pair.white / 255, 0)

    large_difference = (difference > seed_threshold) & (clipped == 0)
    if len(candidates := sample_indices(large_difference, MAX_PATCH_COUNT)) < MIN_SEED_COUNT:
        return np.zeros_like(valid_mask)
    lumas = convert_to_luma(source), convert_to_luma(target)
    seeds = select_seeds(smoothed, lumas, candidates, noise.ravel()[candidates], pair.gain)
    if len(seeds) < MIN_SEED_COUNT and not known_motion.any():
        return np.zeros_like(valid_mask)
    pixels_per_seed = np.count_nonzero(large_difference) / len(candidates)
    differs = difference > tolerance
    regions = grow_seeds(differs, large_difference, seeds, pixels_per_seed, known_motion)
    # Closing may cover static pixels. That is harmless unless `source` has no detail there.
    is_replaceable = (lumas[0] < CLIPPED_LUMA) & (cv2.blur(lumas[0], (9, 9)) < NEARLY_CLIPPED_LUMA)
    return np.asarray((regions | (close_regions(regions) & is_replaceable)).view(bool))


def convert_to_luma(image: Array) -> Array:
    """Convert (h, w, channels) uint8 to (h, w) uint8."""
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.shape[2] > 1 else image[..., 0]


def build_disc(diameter: int) -> Array:
    """Return a circular structuring element."""
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (diameter, diameter))


def map_to_common_scale(source: Array, target: Array, samples: Array) -> CommonScalePair:
    """Map two uint8 frames through tone curves fitted at the flat pixel indices `samples`.

    Moving objects bias the curves, so they are fitted again without the samples that they miss.
    """
    x, y = (image.reshape(-1, image.shape[2])[samples] for image in (source, target))
    channels, inliers = np.arange(source.shape[2]), np.ones(len(samples), bool)
    for _ in range(3):
        curves = fit_tone_curves(x / np.float32(255), y / np.float32(255), inliers)
        source_table, target_table = build_common_tables(curves)
        errors = np.abs(source_table[x, channels] - target_table[y, channels])
        errors = compute_channel_max(errors[None])[0]
        inliers = errors < 4 * (np.median(errors) + MIN_NOISE)
        if inliers.mean() > 0.995:
            break
    gain = min(4, 255 / (float(source_table.max()) + 1))  # so that rounding to uint8 loses nothing
    source, target = (
        np.atleast_3d(cv2.LUT(image, np.rint(gain * table).astype(np.uint8)[None]))
        for image, table in ((source, source_table), (target, target_table))
    )
    white = gain * float(np.median(np.minimum(source_table[-1], target_table[-1])))
    return CommonScalePair(source, target, gain, white)


def estimate_static_difference(
    pair: CommonScalePair, difference: Array, samples: Array
) -> tuple[Array, Array]:
    """Return the two (h, w) uint8 terms of the difference that is typical of static pixels.

    The first is noise, a function of intensity. The second is due to residual misregistration, and
    is proportional to the contrast that both frames have. Both are medians over `samples`.
    """
    lumas = convert_to_luma(pair.source), convert_to_luma(pair.target)
    intensity = cv2.min(*lumas)
    contrast = cv2.min(*(cv2.morphologyEx(luma, cv2.MORPH_GRADIENT, SQUARE) for luma in lumas))
    differences, contrasts = (x.ravel()[samples].astype(np.float32) for x in (difference, contrast))
    is_edge = contrasts >= np.quantile(contrasts, 0.9)
    slope = 0.7 * min(0.2, float(np.median(differences[is_edge] / (contrasts[is_edge] + 1))))

    intensities, residuals = intensity.ravel()[samples], differences - slope * contrasts
    bins = np.array_split(np.argsort(intensities, kind="stable"), min(12, len(samples)))
    medians = np.array([np.median(residuals[members]) for members in bins])
    medians = np.minimum(medians, 3 * np.median(medians)).clip(min=0)  # an object can fill one bin
    table = np.interp(np.arange(256), [intensities[members].mean() for members in bins], medians)
    noise_table = np.rint(table + MIN_NOISE * pair.gain).clip(0, 255).astype(np.uint8)
    return cv2.LUT(intensity, noise_table), cv2.convertScaleAbs(contrast, alpha=slope)


def correlate_patches(first: Array, second: Array, indices: Array, noise: Array) -> Array:
    """Return the normalised cross-correlation of two images' patches at (N,) flat pixel `indices`.

    Patches whose contrast is below `noise`, (N,) in the images' levels, count as correlated.
    """
    height, width = first.shape[:2]
    rows, columns = np.divmod(indices, width)
    tops = (rows - PATCH_SIDE // 2).clip(0, height - PATCH_SIDE)
    lefts = (columns - PATCH_SIDE // 2).clip(0, width - PATCH_SIDE)

    def extract_patches(image: Array) -> Array:
        windows = sliding_window_view(np.atleast_3d(image), (PATCH_SIDE, PATCH_SIDE), (0, 1))
        patches = windows[tops, lefts].astype(np.float32)  # (N, channels, side, side)
        return np.asarray(patches - patches.mean(axis=(2, 3), keepdims=True))

    a, b = extract_patches(first), extract_patches(second)
    aa, bb, ab = (
        np.einsum("ncij,ncij->n", x, y) / np.prod(a.shape[1:]) + np.square(noise, dtype=float)
        for x, y in ((a, a), (b, b), (a, b))
    )
    return np.asarray(ab / np.sqrt(aa * bb))


def select_seeds(
    frames: list[Array], lumas: tuple[Array, Array], candidates: Array, noise: Array, gain: float
) -> Array:
    """Return those flat pixel indices in `candidates` at which the frames' structure differs.

    `frames` and each candidate's `noise` are on the common scale, which has this `gain`. The
    original `lumas` must differ too, since wrong tone curves can erase one frame's structure.
    """
    differs = correlate_patches(frames[0], frames[1], candidates, noise) < MAX_CORRELATION
    seeds, luma_noise = candidates[differs], 0.2 * noise[differs] / gain
    return np.asarray(seeds[correlate_patches(*lumas, seeds, luma_noise) < MAX_LUMA_CORRELATION])


def select_regions(mask: Array, seeds: Array, pixels_per_seed: float) -> Array:
    """Return (h, w) uint8, 1 in the connected regions of a bool `mask` with enough `seeds`."""
    if len(seeds) < MIN_SEED_COUNT:
        return np.zeros(mask.shape, np.uint8)
    connected = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_CLOSE, build_disc(3))
    count, labels, stats, _ = cv2.connectedComponentsWithStats(connected)
    seed_counts = pixels_per_seed * np.bincount(labels.ravel()[seeds], minlength=count)
    is_moving = seed_counts >= MIN_SEED_COUNT + MIN_SEED_FRACTION * stats[:, cv2.CC_STAT_AREA]
    return np.asarray(is_moving.take(np.asarray(labels, int)).view(np.uint8))


def grow_seeds(
    differs: Array,
    large_difference: Array,
    seeds: Array,
    pixels_per_seed: float,
    known_motion: Array | np.bool_,
) -> Array:
    """Return (h, w) uint8, 1 in the moving regions and in a margin for their blurred outlines.

    `differs` and `large_difference` are the bool masks above the tolerance and the seed threshold.
    """
    regions = select_regions(differs, seeds, pixels_per_seed)
    # A small object that touches a wide, faint difference is too small a part of that region.
    cores = select_regions(large_difference, seeds, CORE_SEED_WEIGHT * pixels_per_seed)
    # A strong static edge keeps a small object's patches correlated, so that it has no seeds.
    square = np.ones((2 * MOTION_RADIUS + 1,) * 2, np.uint8)
    cores |= cv2.dilate(regions | cores | known_motion, square) & large_difference
    regions |= cv2.dilate(cores, build_disc(5)) & differs
    return cv2.dilate(regions, build_disc(5))


def find_outlines(mask: Array) -> list[Array]:
    """Return the outer contour of each connected region of a uint8 mask."""
    return list(cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0])


def close_regions(mask: Array) -> Array:
    """Close the gaps of each region of a uint8 mask in proportion to its size, and fill its holes.

    A shirt that has moved by less than its width overlaps itself, and differs only at its edges.
    """
    closed = mask.copy()
    for outline in find_outlines(mask):
        if (radius := CLOSING_RADIUS * cv2.contourArea(outline) ** 0.5) < 4:
            continue
        left, top, width, height = cv2.boundingRect(outline)
        pad = ceil(2 * radius)
        box = np.s_[max(0, top - pad) : top + height + pad, max(0, left - pad) : left + width + pad]
        region, factor = mask[box] * np.uint8(255), min(1, 6 / radius)  # a large disc is slow
        size = ceil(factor * region.shape[1]), ceil(factor * region.shape[0])
        small = cv2.resize(region, size, interpolation=cv2.INTER_AREA)
        small = cv2.morphologyEx(small, cv2.MORPH_CLOSE, build_disc(2 * round(factor * radius) + 1))
        closed[box] |= cv2.resize(small, region.shape[::-1]) > 100
    return cv2.drawContours(closed, find_outlines(closed), -1, 1, cv2.FILLED)
