"""Initial guesses for motion beyond the range of patch matching, and a test for chance matches."""

from collections.abc import Iterator

import cv2
import numpy as np
from numpy import ndarray as Array

from transfuse.registration.patch_matching import Pyramid, PyramidLevel
from transfuse.registration.warping import build_translation, warp_image

CORRELATION_SIDE = 320  # pixels; the longest side at which whole images are cross-correlated
KEYPOINT_SIDE = 512  # pixels; the longest side at which keypoints are detected
MIN_INLIER_COUNT = 6  # keypoint matches that must agree on a similarity
MIN_CHANCE_MARGIN = 0.25  # the fraction of the way from chance correlation to 1 that a match goes


def find_level_index(pyramid: Pyramid, length: float, max_length: int) -> int:
    """Return the finest level at which `length`, in frame pixels, is at most `max_length`."""
    indices = (index for index, level in enumerate(pyramid) if length <= max_length * level.scale)
    return next(indices, len(pyramid) - 1)


def apply_band_pass(pixels: Array) -> Array:
    """Return (h, w) float32 `pixels` without noise and shading, scaled to unit norm."""
    pixels = pixels.astype(np.float32)
    band = cv2.GaussianBlur(pixels, (0, 0), 1.2) - cv2.GaussianBlur(pixels, (0, 0), 4)
    return np.asarray(band / np.float32(np.linalg.norm(band) + 1e-9))


def cross_correlate(fixed: Array, moving: Array) -> tuple[Array, float]:
    """Return the (x, y) shift with the largest product of two (h, w) images, and that product."""
    size = np.array([cv2.getOptimalDFTSize(side * 3 // 2) for side in fixed.shape])
    padding = [(0, length) for length in size - fixed.shape]
    fixed_spectrum, moving_spectrum = (cv2.dft(np.pad(image, padding)) for image in (fixed, moving))
    product = cv2.mulSpectrums(moving_spectrum, fixed_spectrum, 0, conjB=True)
    surface = cv2.idft(product, flags=cv2.DFT_SCALE)
    peak = np.array(np.unravel_index(surface.argmax(), surface.shape))
    return ((peak + size // 2) % size - size // 2)[::-1], float(surface.max())


def match_keypoints(fixed: PyramidLevel, moving: PyramidLevel) -> Array | None:
    """Return the 3x3 similarity, in frame pixels, that SIFT keypoints agree on, or None."""
    detector = cv2.SIFT.create(nfeatures=1000, contrastThreshold=0.02)
    (fixed_points, fixed_descriptors), (moving_points, moving_descriptors) = (
        detector.detectAndCompute(equalize_histogram(level.pixels), None)
        for level in (fixed, moving)
    )
    if min(len(fixed_points), len(moving_points)) < MIN_INLIER_COUNT:
        return None
    pairs = [
        (fixed_points[best.queryIdx].pt, moving_points[best.trainIdx].pt)
        for best, second in cv2.BFMatcher().knnMatch(fixed_descriptors, moving_descriptors, k=2)
        if best.distance < 0.8 * second.distance  # Lowe's ratio test
    ]
    if len(pairs) < MIN_INLIER_COUNT:
        return None
    sources, targets = np.array(pairs).transpose(1, 0, 2).copy() * fixed.scale
    affine, inliers = cv2.estimateAffinePartial2D(
        sources, targets, ransacReprojThreshold=3 * fixed.scale
    )
    if affine is None or inliers.sum() < MIN_INLIER_COUNT:
        return None
    return np.vstack([affine, [0, 0, 1]])


def equalize_histogram(pixels: Array) -> Array:
    """Return (h, w) `pixels` of any range as uint8 with a flat histogram, whatever the exposure."""
    return cv2.equalizeHist(cv2.normalize(pixels, np.empty(0), 0, 255, cv2.NORM_MINMAX, cv2.CV_8U))


def propose_transforms(fixed: Pyramid, moving: Pyramid) -> Iterator[Array]:
    """Yield unverified 3x3 guesses, the cheaper first: by cross-correlation, then by keypoints."""
    frame_side = max(fixed[0].shape)
    index = find_level_index(fixed, frame_side, CORRELATION_SIDE)
    shift, _ = cross_correlate(*(apply_band_pass(p[index].pixels) for p in (fixed, moving)))
    yield build_translation(shift * fixed[index].scale)
    index = find_level_index(fixed, frame_side, KEYPOINT_SIDE)
    if (similarity := match_keypoints(fixed[index], moving[index])) is not None:
        yield similarity


def exceeds_chance(fixed: Pyramid, moving: Pyramid, transform: Array, points: Array) -> bool:
    """Return whether the frames match better under `transform` than unrelated frames would.

    Any round cell matches any other, and a grid matches itself at many shifts. The control is the
    moving frame rotated by 180 degrees, which has the same spectrum but another layout, at its
    best shift. The frames are compared around the (N, 2) matched `points`, in frame pixels.
    """
    extent = np.ptp(points, axis=0)
    index = find_level_index(fixed, extent.max(), CORRELATION_SIDE)
    level = fixed[index]
    origin = np.maximum(points.min(axis=0) // level.scale - 2 * level.patch_side, 0)
    end = np.minimum(points.max(axis=0) // level.scale + 2 * level.patch_side, level.shape[::-1])
    size, crop = tuple((end - origin).astype(int)[::-1]), build_translation(origin)
    flags = cv2.INTER_LINEAR, cv2.BORDER_REPLICATE
    a = apply_band_pass(warp_image(level.pixels, crop, size, *flags))
    moving_crop = level.convert_to_level(transform) @ crop
    b = apply_band_pass(warp_image(moving[index].pixels, moving_crop, size, *flags))
    _, chance_correlation = cross_correlate(a, b[::-1, ::-1])
    if chance_correlation < 0.5 and len(points) >= 20:
        return True  # so many patches cannot match by chance in a scene without such symmetry
    margin = MIN_CHANCE_MARGIN * (1 - chance_correlation) + 0.02
    return bool(np.vdot(a, b) > chance_correlation + margin)
