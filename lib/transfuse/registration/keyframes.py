"""Chain the transforms between pairs of frames into transforms along a whole stack."""

from dataclasses import dataclass, field

import numpy as np
from numpy import ndarray as Array

from transfuse.registration.pairwise import Estimate, estimate_transform, search_transform
from transfuse.registration.patch_matching import Pyramid, build_pyramid

MAX_ERROR_GROWTH = 1.5  # a keyframe is replaced when its estimates are this much less precise
MIN_KEYFRAME_SUPPORT = 0.3  # with less `Estimate.support`, the previous frame is consulted
MAX_CLOSURE_ERROR = 0.4  # the fraction of a motion by which two routes to it may disagree


@dataclass
class Keyframe:
    """The frame that the following frames are registered to."""

    index: int
    pyramid: Pyramid
    min_error: float = np.inf  # the smallest standard error of an estimate against it
    drift: Array = field(default_factory=lambda: np.eye(3))  # the latest, unverified, estimate


class KeyframeTracker:
    """Registers a stack's frames one at a time, holding at most three in memory.

    The two ends of a focus stack have no sharp detail in common, so the keyframe must advance. It
    stays while no motion is verified, so that a drift too slow to verify between neighbours adds
    up until it can be. A frame that matches nothing takes the previous frame's transform.
    """

    def __init__(self) -> None:
        self.transforms: list[Array] = []  # 3x3, from the first frame to each
        self.keyframe_indices: dict[int, int] = {}  # for each matched frame, the frame it matched
        self.parallaxes: dict[int, float] = {}  # for each matched frame; see `Estimate.parallax`
        self._keyframe = self._previous = Keyframe(0, [])

    def get_transform(self, from_index: int, to_index: int) -> Array:
        """Return the 3x3 transform from one added frame's pixels to another's."""
        return np.asarray(self.transforms[to_index] @ np.linalg.inv(self.transforms[from_index]))

    def add_frame(self, luma: Array) -> None:
        """Register the next frame, given as (H, W) uint8 or float32."""
        frame = Keyframe(len(self.transforms), build_pyramid(luma))
        if frame.index == 0:
            self.transforms.append(np.eye(3))
            self._keyframe = frame
        elif estimate := self._match_frame(frame.pyramid):
            keyframe = self._keyframe
            motion = estimate.transform if estimate.is_verified else np.eye(3)
            self.transforms.append(motion @ self.transforms[keyframe.index])
            self.keyframe_indices[frame.index] = keyframe.index
            self.parallaxes[frame.index] = estimate.parallax
            keyframe.drift = estimate.transform
            keyframe.min_error = min(keyframe.min_error, estimate.standard_error)
            is_imprecise = estimate.standard_error > MAX_ERROR_GROWTH * keyframe.min_error
            if estimate.is_verified or is_imprecise:
                self._keyframe = frame
        else:
            self.transforms.append(self.transforms[-1])
        self._previous = frame

    def _match_frame(self, pyramid: Pyramid) -> Estimate | None:
        """Match a frame to the keyframe, or else to the previous frame, which then becomes it."""
        keyframe, previous = self._keyframe, self._previous
        if keyframe is previous:
            return search_transform(keyframe.pyramid, pyramid)
        if previous.index not in self.keyframe_indices:  # blank, or the start of a new chain
            if step := search_transform(previous.pyramid, pyramid):
                self._keyframe = previous
            return step or search_transform(keyframe.pyramid, pyramid)

        direct = estimate_transform(keyframe.pyramid, pyramid, np.eye(3))
        if direct and direct.standard_error > 2 * MAX_ERROR_GROWTH * keyframe.min_error:
            direct = None
        if direct and not direct.is_verified and direct.support > MIN_KEYFRAME_SUPPORT:
            return direct
        step = search_transform(previous.pyramid, pyramid)
        if step is None:
            return direct if direct and not direct.is_verified else None
        # The moving band of focus can pass for motion between distant frames, so the route
        # through the previous frame must confirm it.
        if direct and direct.is_verified:
            closure_error = direct.compute_distance(step.transform @ keyframe.drift)
            if closure_error < MAX_CLOSURE_ERROR * direct.compute_distance(np.eye(3)):
                return direct
        self._keyframe = previous
        return step
