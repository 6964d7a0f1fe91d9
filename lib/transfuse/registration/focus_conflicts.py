"""Detection of what registration leaves displaced between two frames of a focus stack.

Leaves that move in the wind, and parallax at an outline, are beyond any smooth flow, and fusion
would show both positions. Such a conflict is a difference that no blur of either frame explains.
The frame that is less sharp around it is replaced there, so that only one position remains.
"""

import cv2
import numpy as np
from numpy import ndarray as Array

from transfuse.registration.deghosting import build_disc
from transfuse.registration.exposure_mapping import SQUARE, compute_channel_max
from transfuse.registration.fill_planning import FillPlanner
from transfuse.registration.preview import Preview

DETECTION_SIDE = 1024  # frames are halved until their longer side is at most this
BLUR_SIGMAS = (0.7, 1.4, 2.8, 5.6)  # pixels; the differences of defocus that are tried
WINDOW_SIGMA = 2.5  # pixels; one blur must explain a window of this size
MIN_DIFFERENCE = 3  # 8-bit levels; the tolerance is this plus the median difference
EDGE_TOLERANCE = 0.15  # of the local contrast; a displacement of under a pixel causes this much
SEED_STRENGTH = 2  # a conflict must reach this multiple of the tolerance somewhere
SEAM_STRENGTH = 3  # at this multiple, a boundary between two frames is visible
MAX_SEAM_SHIFT = 8  # pixels by which a replacement grows to avoid such a boundary
MARGIN = 4  # pixels; fusion's weights spread this far from an edge
SHARPNESS_SIGMA = 7  # pixels; the window in which two frames' sharpness is compared
MAX_SHARPNESS_RATIO = 0.9  # of the replaced frame to its source
MIN_SHARPNESS = 0.25  # 8-bit levels; a frame with less has no detail to lose
MAX_GAP = 60  # pixels; a shorter gap between replaced parts of a conflict is replaced too


def compute_unexplained_difference(first: Array, second: Array) -> Array:
    """Return (h, w) float32: the local difference that remains under the best relative blur."""
    pairs = [(first, second)]
    for sigma in BLUR_SIGMAS:
        pairs += [(cv2.GaussianBlur(first, (0, 0), sigma), second)]
        pairs += [(first, cv2.GaussianBlur(second, (0, 0), sigma))]
    differences = (compute_channel_max(cv2.absdiff(a, b)).astype(np.float32) for a, b in pairs)
    return np.asarray(
        np.minimum.reduce([cv2.GaussianBlur(d, (0, 0), WINDOW_SIGMA) for d in differences])
    )


def compute_shared_contrast(first: Array, second: Array) -> Array:
    """Return (h, w) float32: the local mean of the 3x3 contrast that both frames have."""
    a, b = (cv2.morphologyEx(image, cv2.MORPH_GRADIENT, SQUARE) for image in (first, second))
    contrast = compute_channel_max(cv2.min(a, b)).astype(np.float32)
    return cv2.GaussianBlur(contrast, (0, 0), WINDOW_SIGMA)


def compute_sharpness(image: Array) -> Array:
    """Return (h, w) float32: the local RMS of the Laplacian's strongest channel."""
    laplacian = cv2.Laplacian(cv2.GaussianBlur(image.astype(np.float32), (0, 0), 0.7), -1)
    return np.sqrt(cv2.GaussianBlur(compute_channel_max(laplacian**2), (0, 0), SHARPNESS_SIGMA))


def compute_conflict_strength(source: Array, target: Array, valid_mask: Array) -> Array:
    """Return (h, w) float32: the unexplained difference, in multiples of its tolerance."""
    difference = compute_unexplained_difference(source, target)
    tolerance = MIN_DIFFERENCE + np.median(difference[valid_mask])
    excess = difference - EDGE_TOLERANCE * compute_shared_contrast(source, target)
    return np.asarray(excess * valid_mask / tolerance)


def detect_conflicts(source: Array, target: Array, valid_mask: Array) -> Array:
    """Return the (h, w) bool mask of the pixels of `target` that `source` should replace.

    Both are registered (h, w, channels) uint8 frames of equal brightness, and are compared within
    the (h, w) bool `valid_mask`.
    """
    if not valid_mask.any():
        return valid_mask
    strength = compute_conflict_strength(source, target, valid_mask)
    count, labels = cv2.connectedComponents((strength > 1).view(np.uint8))
    has_seed = np.bincount(labels[strength > SEED_STRENGTH], minlength=count) > 0
    margin = build_disc(2 * MARGIN + 1)
    conflicts: Array = cv2.dilate(has_seed[np.asarray(labels, int)].view(np.uint8), margin)
    max_sharpness = MAX_SHARPNESS_RATIO * compute_sharpness(source) + MIN_SHARPNESS
    replaced = conflicts & (compute_sharpness(target) < max_sharpness)

    # Without the closing, a thin object would break where it crosses a sharper background.
    kernel = np.ones((MAX_GAP + 1, MAX_GAP + 1), np.uint8)
    replaced |= conflicts & cv2.erode(cv2.dilate(replaced, kernel), kernel, borderValue=(0,))
    # A boundary within a strong conflict would itself be an edge, so it is moved beyond it.
    strong: Array = cv2.dilate((strength > SEAM_STRENGTH).view(np.uint8), margin)
    replaced |= strong & cv2.dilate(replaced & strong, build_disc(2 * MAX_SEAM_SHIFT + 1))
    return np.asarray(replaced).view(bool)


class FocusPlanner(FillPlanner):
    """Plans the replacement of a focus stack's conflicts."""

    def load_preview(self, index: int) -> Preview:
        return Preview.load_frame(self.warped, index, DETECTION_SIDE)

    def find_motion(self, source: Preview, frame: Preview, replaced_in_source: Array) -> Array:
        return detect_conflicts(*source.pair_with(frame))
