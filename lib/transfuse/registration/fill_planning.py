"""Planning, on downscaled frames, which pixels of a frame are replaced and from which frame.

Frames are visited outwards from the reference. Each is compared with a neighbour whose moving
objects have already been replaced. `bracket_planning` and `focus_conflicts` define the comparison.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from math import ceil

import cv2
import numpy as np
from numpy import ndarray as Array

from transfuse.registration.blending import blend_source
from transfuse.registration.exposure_mapping import ExposureMapping
from transfuse.registration.preview import BYTE_RANGE, Preview
from transfuse.registration.warping import WarpedStack

MAX_SOURCE_COUNT = 3  # source frames per side, the reference included; they all stay in memory


@dataclass
class PackedMask:
    """An (h, w) bool mask at one bit per pixel, since one is kept for every frame."""

    bits: Array
    width: int

    @classmethod
    def pack(cls, mask: Array) -> "PackedMask":
        return cls(np.packbits(mask, axis=1), mask.shape[1])

    def unpack(self) -> Array:
        return np.unpackbits(self.bits, axis=1, count=self.width).view(bool)


@dataclass
class FillPlan:
    """How to fill one frame's missing pixels and moving regions."""

    source_index: int  # the frame that the replacement pixels come from
    mapping: ExposureMapping | None = None  # from that frame's exposure to this one's
    motion_mask: PackedMask | None = None  # at the preview's size; None if nothing moved


# The reference frame's index, and the other frames' plans by index, the nearest to it first.
StackPlan = tuple[int, dict[int, FillPlan]]


def feather_motion_mask(motion_mask: Array) -> Array:
    """Return uint8 blend weights: 255 in the (h, w) bool mask, falling to 0 within 3 pixels."""
    return cv2.blur(cv2.dilate(motion_mask * np.uint8(255), np.ones((3, 3), np.uint8)), (5, 5))


@dataclass
class FillPlanner(ABC):
    """Plans a stack's fills for one choice of reference frame."""

    warped: WarpedStack
    order: list[int]  # frame indices, such that neighbours are most alike
    reference_index: int

    @abstractmethod
    def load_preview(self, index: int) -> Preview:
        """Return frame `index` at the size at which frames are compared."""

    @abstractmethod
    def find_motion(self, source: Preview, frame: Preview, replaced_in_source: Array) -> Array:
        """Return the (h, w) bool mask of the pixels of `frame` to be replaced from `source`."""

    def fit_mapping(
        self, source: Array, target: Array, static_mask: Array
    ) -> ExposureMapping | None:
        """Return the mapping between two previews' images, or None if their exposure is equal."""
        return None

    @cached_property
    def reference(self) -> Preview:
        return self.load_preview(self.reference_index)

    def plan_frames(self) -> dict[int, FillPlan]:
        """Return the plan of every frame but the reference, the nearest in `order` first."""
        rank = self.order.index(self.reference_index)
        plans = self.plan_side(self.order[:rank][::-1]) | self.plan_side(self.order[rank + 1 :])
        return dict(sorted(plans.items(), key=lambda item: abs(self.order.index(item[0]) - rank)))

    def plan_side(self, indices: list[int]) -> dict[int, FillPlan]:
        """Plan the frames on one side of the reference; `indices` leads away from it."""
        stack, plans = self.warped.stored, {}
        source_index, source = self.reference_index, self.reference
        replaced_in_source = np.zeros_like(source.valid_mask)
        for distance, index in enumerate(stack.iterate_indices("comparing", indices), 1):
            frame, plan = self.load_preview(index), FillPlan(source_index)
            motion_mask = self.find_motion(source, frame, replaced_in_source)
            source_image, image, valid_mask = source.pair_with(frame)
            if motion_mask.any():
                plan.motion_mask = PackedMask.pack(motion_mask)
            if plan.motion_mask or stack.report.frames[index].missing:
                plan.mapping = self.fit_mapping(source_image, image, valid_mask & ~motion_mask)
            plans[index] = plan
            if distance < len(indices) and distance % ceil(len(indices) / MAX_SOURCE_COUNT) == 0:
                if plan.motion_mask:
                    frame.image, weights = image.copy(), feather_motion_mask(motion_mask)
                    blend_source(
                        frame.image, BYTE_RANGE, source_image, BYTE_RANGE, weights, plan.mapping
                    )
                source_index, source, replaced_in_source = index, frame, motion_mask
        return plans
