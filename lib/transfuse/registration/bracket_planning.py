"""Fill plans for a bracket: the choice of its reference frame, and its exposure mappings.

Frames are visited in order of exposure, so the exposure gap to a frame's source stays small. Where
the reference is clipped or black, its neighbour contradicts nothing and keeps its own content.
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy import ndarray as Array

from transfuse.registration.deghosting import detect_motion
from transfuse.registration.exposure_mapping import SAMPLE_SIDE, ExposureMapping
from transfuse.registration.fill_planning import FillPlan, FillPlanner, StackPlan
from transfuse.registration.histogram_matching import match_channels, sample_indices
from transfuse.registration.preview import Preview
from transfuse.registration.warping import Thumbnail, WarpedStack

DETECTION_SIDE = 2100  # frames are halved until their longer side is at most this
# Another frame becomes the reference if its loss is below this fraction, minus this margin.
LOSS_RATIO, LOSS_MARGIN = 0.7, 0.02
DARK_LEVEL = 10  # 8-bit luma at which noise is a quarter of the loss of a black pixel
MASK_MARGIN = np.ones((5, 5), np.uint8)  # erodes the static margin of a motion mask


def fit_exposure_mapping(
    warped: WarpedStack, source_index: int, target_index: int
) -> ExposureMapping:
    """Return the mapping from one frame's exposure to another's, assuming a static scene."""
    source, target = (
        Preview.load_frame(warped, index, 2 * SAMPLE_SIDE) for index in (source_index, target_index)
    )
    return ExposureMapping.fit(*source.pair_with(target))


def compute_mean_luma(thumbnail: Thumbnail) -> float:
    """Return the mean luma of the valid pixels, on 0..1."""
    return cv2.mean(thumbnail.luma, thumbnail.valid_mask.view(np.uint8))[0]


def compute_well_exposed_fraction(thumbnail: Thumbnail) -> float:
    """Return the fraction of pixels that are valid, and neither nearly black nor nearly clipped."""
    headroom = np.minimum(thumbnail.luma, 0.97 - thumbnail.luma)
    return float(((headroom / 0.15).clip(0, 1) * thumbnail.valid_mask).mean())


def compute_exposure_loss(preview: Preview, region: Array | np.bool_) -> float:
    """Return how much detail a frame lacks in the (h, w) bool `region`: near 0 if it is well
    exposed, 1 if it is black, and 1.5 if it is clipped, which loses the colour too."""
    if len(indices := sample_indices(region & preview.valid_mask)) == 0:
        return np.inf
    pixels = preview.image.reshape(-1, preview.image.shape[2])[indices].astype(np.float32)
    clipping = ((pixels - 235) / 20).clip(0, 1).mean()
    noise = np.square(DARK_LEVEL / (DARK_LEVEL + match_channels(pixels, 1))).mean()
    return float(1.5 * clipping + noise)


def plan_bracket(warped: WarpedStack, deghost: bool, reference_index: int | None) -> StackPlan:
    """Return the reference frame's index, and the other frames' plans, nearest in exposure first.

    Without a `reference_index`, it is the best exposed of the bracket's middle half, unless
    another frame exposes the moving regions clearly better.
    """
    report, thumbnail_of = warped.stored.report, warped.get_thumbnail
    order = sorted(range(len(report.frames)), key=lambda i: compute_mean_luma(thumbnail_of(i)))
    is_automatic = reference_index is None
    if reference_index is None:
        quarter = (len(order) + 1) // 4
        middle_half = order[quarter : len(order) - quarter]
        reference_index = max(
            middle_half, key=lambda i: compute_well_exposed_fraction(thumbnail_of(i))
        )
    planner = BracketPlanner(warped, order, reference_index, deghost)
    plans = planner.plan_frames()
    if is_automatic and (best_index := planner.select_reference(plans)) != reference_index:
        reference_index = best_index
        plans = BracketPlanner(warped, order, best_index, deghost).plan_frames()
    return reference_index, plans


def refit_mappings(warped: WarpedStack, stack_plan: StackPlan) -> StackPlan:
    """Return `stack_plan` with exposure mappings for `warped`, one channel of its frames."""
    reference_index, plans = stack_plan

    def refit_mapping(index: int, plan: FillPlan) -> FillPlan:
        if not (plan.motion_mask or warped.stored.report.frames[index].missing):
            return plan
        indices = plan.source_index, index
        source, target = (Preview.load_frame(warped, i, DETECTION_SIDE) for i in indices)
        source_image, image, static_mask = source.pair_with(target)
        for i in indices:
            if i in plans and (motion_mask := plans[i].motion_mask):
                static_mask &= ~motion_mask.unpack()
        return replace(plan, mapping=ExposureMapping.fit(source_image, image, static_mask))

    return reference_index, {index: refit_mapping(index, plan) for index, plan in plans.items()}


@dataclass
class BracketPlanner(FillPlanner):
    """Plans a bracket's fills for one choice of reference frame."""

    deghost: bool  # if False, only missing pixels are filled
    known_motion: Array | np.bool_ = np.False_  # the union of the masks found so far

    def load_preview(self, index: int) -> Preview:
        return Preview.load_frame(
            self.warped, index, DETECTION_SIDE if self.deghost else 2 * SAMPLE_SIDE
        )

    def fit_mapping(self, source: Array, target: Array, static_mask: Array) -> ExposureMapping:
        return ExposureMapping.fit(source, target, static_mask)

    def find_motion(self, source: Preview, frame: Preview, replaced_in_source: Array) -> Array:
        if not self.deghost:
            return np.zeros_like(frame.valid_mask)
        motion_mask = detect_motion(*source.pair_with(frame), self.known_motion)
        if (motion_mask & replaced_in_source).any():
            # Pixels predicted from a clipped reference must not overrule recorded ones.
            direct_mask = detect_motion(*self.reference.pair_with(frame), self.known_motion)
            motion_mask &= ~replaced_in_source | direct_mask
        self.known_motion = self.known_motion | motion_mask
        return motion_mask

    def select_reference(self, plans: dict[int, FillPlan]) -> int:
        """Return the frame that exposes the moving regions best, if it is clearly better.

        It must also be so where it differs from the reference itself. Most of the other moving
        regions show only background in both frames, which would outweigh a clipped object.
        """
        best_index, best_loss = self.reference_index, np.inf
        for index, plan in plans.items():
            if plan.motion_mask is None:
                continue
            frame = self.load_preview(index)
            interior = cv2.erode(plan.motion_mask.unpack().view(np.uint8), MASK_MARGIN).view(bool)
            if all(self.has_more_detail(frame, region) for region in (interior, self.known_motion)):
                if (loss := compute_exposure_loss(frame, self.known_motion)) < best_loss:
                    best_index, best_loss = index, loss
        return best_index

    def has_more_detail(self, frame: Preview, region: Array | np.bool_) -> bool:
        """Return whether `frame` has clearly more detail in `region` than the reference has."""
        threshold = LOSS_RATIO * compute_exposure_loss(self.reference, region) - LOSS_MARGIN
        return compute_exposure_loss(frame, region) < threshold
