"""Find and interpolate hot and dead pixels.

A defect stays at one sensor position while the scene moves, so registration would put it at a new
position in every frame, and focus fusion would keep each copy as sharp detail.
"""

import cv2
import numpy as np
from numpy import ndarray as Array

RADIUS = 2  # a pixel is compared with the square ring at this distance: demosaicing spreads it
RING = np.pad(np.zeros((2 * RADIUS - 1,) * 2, np.uint8), 1, constant_values=1)
RING_OFFSETS = np.argwhere(RING) - RADIUS  # (16, 2)
MIN_CONTRAST = 0.04  # on 0..1: by how much a defect lies outside the range of its ring
MIN_FRAME_COUNT = 3  # a defect stands out in at least this many frames,
MIN_FRAME_FRACTION = 0.75  # and in this fraction of them
MIN_TRAVEL = 3  # pixels that the scene must move past a defect, or it may be a point of the scene


def sample_rings(pixels: Array, positions: Array) -> Array:
    """Return (N, 16, ...): the values on the ring around each of (N, 2) (row, column) positions."""
    ring_positions = (positions[:, None] + RING_OFFSETS).clip(0, np.subtract(pixels.shape[:2], 1))
    return np.asarray(pixels[ring_positions[..., 0], ring_positions[..., 1]])


class DefectDetector:
    """Takes candidates from the first frame, and checks them in every frame."""

    def __init__(self) -> None:
        self.positions: Array = np.empty((0, 2), int)  # (N, 2): the candidates' (row, column)
        self.detections: list[Array] = []  # for each frame, (N,) bool

    def add_frame(self, luma: Array) -> None:
        """Check the next frame, given as (H, W) uint8, or float32 on 0..1."""
        threshold = MIN_CONTRAST * (255 if luma.dtype == np.uint8 else 1)
        if not self.detections:
            above = cv2.subtract(luma, cv2.dilate(luma, RING))
            below = cv2.subtract(cv2.erode(luma, RING), luma)
            indices = np.flatnonzero(cv2.max(above, below) > luma.dtype.type(threshold))
            self.positions = np.stack(np.divmod(indices, luma.shape[1]), axis=1)
        rings, values = sample_rings(luma, self.positions), luma[*self.positions.T].astype(float)
        contrasts = np.maximum(values - rings.max(axis=1), rings.min(axis=1) - values)
        self.detections.append(contrasts > threshold)

    def find_defects(self, transforms: list[Array]) -> Array:
        """Return the defects' (N, 2) (row, column), given a 3x3 transform to each added frame."""
        detections = np.array(self.detections)
        min_count = max(MIN_FRAME_COUNT, MIN_FRAME_FRACTION * len(detections))
        is_persistent = detections.sum(axis=0) >= min_count
        positions, detections = self.positions[is_persistent], detections[:, is_persistent]
        homogeneous = np.c_[positions[:, ::-1], np.ones(len(positions))]

        def locate_in_scene(transform: Array) -> Array:
            points = homogeneous @ np.linalg.inv(transform).T
            return np.asarray(points[:, :2] / points[:, 2:])

        first_points = locate_in_scene(transforms[0])
        has_travelled = np.zeros(len(positions), bool)
        for transform, is_detected in zip(transforms, detections, strict=True):
            distances = np.linalg.norm(locate_in_scene(transform) - first_points, axis=1)
            has_travelled |= is_detected & (distances >= MIN_TRAVEL)
        return np.asarray(positions[has_travelled])


def interpolate_defects(pixels: Array, positions: Array) -> Array:
    """Return (H, W) or (H, W, C) `pixels` with each defect replaced by the median of its ring.

    `positions` is (N, 2), as (row, column).
    """
    if not len(positions):
        return pixels
    repaired = pixels.copy()
    rings = np.sort(sample_rings(pixels, positions), axis=1)
    repaired[*positions.T] = rings[:, len(RING_OFFSETS) // 2]
    return repaired
