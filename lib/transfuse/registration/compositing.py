"""Replacement of a frame's missing pixels and moving objects with pixels from another frame.

Pixels are missing where a frame is transparent, or where warping leaves a border uncovered. In a
bracket, the replacement comes from a neighbour in exposure and is mapped to the frame's exposure;
in a focus stack with conflicts, from a neighbour in focus; and otherwise from the reference frame.
Fusion methods then see complete frames of a static scene. The plan is made once (`fill_planning`),
and applied whenever a frame is read.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import cv2
import numpy as np
from numpy import ndarray as Array

from transfuse.base.cache import FrameCache, get_frame_capacity
from transfuse.base.tasks import TASKS
from transfuse.image.stack import Stack
from transfuse.registration.blending import blend_source
from transfuse.registration.bracket_planning import fit_exposure_mapping, plan_bracket
from transfuse.registration.fill_planning import FillPlan, StackPlan, feather_motion_mask
from transfuse.registration.focus_conflicts import FocusPlanner
from transfuse.registration.warping import WarpedStack

FEATHER_RADIUS = 8  # pixels over which a frame fades into its replacement beside missing pixels


def plan_fills(warped: WarpedStack, deghost: bool, reference_index: int | None) -> StackPlan:
    """Decide which frame fills each frame's missing pixels and, with `deghost`, moving regions.

    A bracket's moving objects come from the frame at `reference_index`, or from the best exposed
    frame if that is None. A focus stack's come from sharper neighbours.
    """
    stack = warped.stored
    if stack.task == "exposure" and (deghost or has_missing_pixels(stack)):
        return plan_bracket(warped, deghost, reference_index)
    source_index = stack.report.reference
    if deghost:
        planner = FocusPlanner(warped, list(range(len(stack))), source_index)
        return source_index, planner.plan_frames()
    nearest_first = sorted(range(len(stack)), key=lambda index: abs(index - source_index))
    return source_index, {index: FillPlan(source_index) for index in nearest_first[1:]}


def has_missing_pixels(stack: Stack) -> bool:
    """Return whether any registered frame lacks pixels."""
    return any(frame.missing for frame in stack.report.frames)


def composite_frames(warped: WarpedStack, stack_plan: StackPlan) -> Stack:
    """Return a `Stack` of the registered frames, filled as `plan_fills` has planned.

    The result's `present` still gives the pixels that each frame recorded itself.
    """
    stack = replace(warped.stored, present=warped.compute_valid_mask)
    source_index, plans = stack_plan
    for index, plan in plans.items():
        if plan.motion_mask is not None:
            stack.report.frames[index].ghosts = float(plan.motion_mask.unpack().mean())
            stack.report.ghost_reference = source_index
    get_frame: Callable[[int], Array] = warped.warp_frame
    if has_missing_pixels(stack) or any(plan.motion_mask for plan in plans.values()):
        get_frame = FrameCompositor(warped, source_index, plans).get_frame
    return replace(stack, pixels=FrameCache(get_frame, get_frame_capacity(stack.size)))


@dataclass
class FrameCompositor:
    """Applies the fill plans at full resolution."""

    warped: WarpedStack
    reference_index: int  # the one frame without a plan
    plans: dict[int, FillPlan]  # by frame index, the nearest to the reference first
    source_frames: dict[int, Array] = field(default_factory=dict)  # `get_source_frame`'s cache
    uncovered_mask: Array | np.bool_ = np.False_  # the pixels that every frame lacks

    def get_frame(self, index: int) -> Array:
        """Return the composited frame, (H, W) or (H, W, 3) in its own units."""
        if index == self.reference_index or index in self.source_frames:
            return self.get_source_frame(index)
        return self.composite_frame(index)

    def get_source_frame(self, index: int) -> Array:
        """Return the composited frame, and cache it, since other frames are filled from it."""
        if not self.source_frames:  # first, because this sets `uncovered_mask`
            self.source_frames[self.reference_index] = self.composite_reference()
        if index not in self.source_frames:
            self.source_frames[index] = self.composite_frame(index)
        return self.source_frames[index]

    def feather_mask(self, missing_mask: Array) -> Array:
        """Return uint8 blend weights: 255 in `missing_mask`, and falling to 0 beside it.

        A narrow gap gets a narrow transition. Different modalities are never blended.
        """
        weights = missing_mask * np.uint8(255)
        if not TASKS[self.warped.stored.task].single_modality:
            return weights
        blurred = cv2.blur(weights, (2 * FEATHER_RADIUS + 1, 2 * FEATHER_RADIUS + 1))
        return cv2.max(weights, cv2.add(blurred, blurred))

    def composite_frame(self, index: int) -> Array:
        """Return a frame other than the reference, with its plan applied."""
        stack, plan = self.warped.stored, self.plans[index]
        pixels, valid_mask = self.warped.warp_frame(index), self.warped.compute_valid_mask(index)
        if valid_mask is None and plan.motion_mask is None:
            return pixels
        source = self.get_source_frame(plan.source_index)
        weights: Array = np.zeros(stack.size, np.uint8)
        if valid_mask is not None:
            weights = self.feather_mask(~valid_mask & ~self.uncovered_mask)
        if plan.motion_mask is not None:
            motion_weights = feather_motion_mask(plan.motion_mask.unpack())
            weights = cv2.max(weights, cv2.resize(motion_weights, stack.size[::-1]))
        pixels, source_scale = pixels.copy(), stack.scales[plan.source_index]
        blend_source(pixels, stack.scales[index], source, source_scale, weights, plan.mapping)
        return pixels

    def composite_reference(self) -> Array:
        """Return the reference frame, each missing pixel taken from the nearest frame with it."""
        warped, stack = self.warped, self.warped.stored
        pixels = warped.warp_frame(self.reference_index)
        if (valid_mask := warped.compute_valid_mask(self.reference_index)) is None:
            return pixels
        pixels, scale, missing_mask = pixels.copy(), stack.scales[self.reference_index], ~valid_mask
        for index in self.plans:
            if (source_mask := warped.compute_valid_mask(index)) is None:
                source_mask = np.ones(stack.size, bool)
            if (missing_mask & source_mask).any():
                mapping = None
                if stack.task == "exposure":
                    mapping = fit_exposure_mapping(warped, index, self.reference_index)
                weights = self.feather_mask(missing_mask) * source_mask
                source = warped.warp_frame(index)
                blend_source(pixels, scale, source, stack.scales[index], weights, mapping)
                missing_mask &= ~source_mask
            if not missing_mask.any():
                return pixels
        self.uncovered_mask = missing_mask
        return pixels
