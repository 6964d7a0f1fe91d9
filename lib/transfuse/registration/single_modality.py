"""Register the frames of one camera, a bracket or a focus stack, to a reference frame."""

import numpy as np

from transfuse.base.errors import warn_input
from transfuse.image.luma import compute_luma
from transfuse.image.stack import Stack
from transfuse.registration.flow import correct_parallax, is_flow_useful
from transfuse.registration.gains import estimate_gains
from transfuse.registration.keyframes import KeyframeTracker
from transfuse.registration.outlier_frames import is_featureless, validate_same_scene
from transfuse.registration.patch_matching import MIN_FRAME_SIDE
from transfuse.registration.sensor_defects import DefectDetector
from transfuse.registration.view_selection import compute_sharpness_map, select_focus_view
from transfuse.registration.warping import (
    THUMBNAIL_SIDE,
    Thumbnail,
    WarpedStack,
)

MIN_PARALLAX = 0.9  # pixels; dense flow is not tried on frames with less
VISIBLE_PARALLAX = 0.003  # of the longer side, and at least 3 pixels; more is worth a warning
MAX_FLOW_TRIAL_COUNT = 6


def register_frames(
    stack: Stack, reference_index: int | None, *, flow: bool | None = None
) -> WarpedStack:
    """Estimate each frame's motion, and record it in `stack.report`. See docs/alignment.md.

    With `reference_index=None`, a bracket takes its first frame's view and a focus stack the view
    with the sharpest border, or the middle one under flow. Dense `flow` is for focus stacks: None
    uses it if a trial finds parallax, True uses it without the trial, and False never does.

    Warns about frames that have detail but no verified position, and raises an InputError for a
    frame of another scene.
    """
    warped, is_focus_stack = WarpedStack(stack), stack.task == "focus"
    if min(stack.size) < MIN_FRAME_SIDE:
        return warped
    tracker, defect_detector = KeyframeTracker(), DefectDetector()
    thumbnails, sharpness_maps = [], []
    for index in stack.iterate_indices("aligning"):
        thumbnails.append(Thumbnail.from_stack(stack, index, THUMBNAIL_SIDE))
        luma = compute_luma(stack.pixels(index))
        luma = luma if luma.dtype == np.uint8 else stack.scales[index].to_unit(luma)
        tracker.add_frame(luma)
        if is_focus_stack:
            defect_detector.add_frame(luma)
            sharpness_maps.append(compute_sharpness_map(luma))
    validate_same_scene(stack, thumbnails, tracker)
    report_unmatched_frames(stack, thumbnails, tracker)

    uses_flow = is_focus_stack and (has_parallax(stack, tracker) if flow is None else flow)
    if reference_index is None and uses_flow:
        reference_index = (len(stack) - 1) // 2  # flow errors grow with the distance from it
    elif reference_index is None and is_focus_stack:
        reference_index = select_focus_view(sharpness_maps, tracker.transforms, stack.size)
    elif reference_index is None:
        reference_index = 0
    stack.report.reference = reference_index
    for index, frame in enumerate(stack.report.frames):
        warped.set_transform(index, tracker.get_transform(reference_index, index))
        warped.thumbnails[index] = thumbnails[index].warp(frame.motion, stack.size)
    if is_focus_stack:
        warped.defects = defect_detector.find_defects(tracker.transforms)
        if flow is not False:
            warped.has_local_motion = uses_flow
            warn_about_parallax(stack, tracker, correct_parallax(warped) if uses_flow else set())
        registered = list(warped.thumbnails.values())
        warped.gain_reference_index, gains = estimate_gains(registered, reference_index)
        for frame, gain in zip(stack.report.frames, gains, strict=True):
            frame.gain = gain
    return warped


def report_unmatched_frames(
    stack: Stack, thumbnails: list[Thumbnail], tracker: KeyframeTracker
) -> None:
    """Mark the frames that matched no earlier one, and warn about those that have detail."""
    matched = set(tracker.keyframe_indices)
    detailed = {index for index, image in enumerate(thumbnails) if not is_featureless(image)}
    matched.add(min({*detailed, *tracker.keyframe_indices.values()}, default=0))  # the origin
    for index, frame in enumerate(stack.report.frames):
        frame.matched = index in matched
    if names := [stack.sources[index].name for index in sorted(detailed - matched)]:
        warn_input(
            f"no verified alignment for {', '.join(names)}: assuming no motion since the "
            "preceding frame; check the result for doubled edges"
        )


def has_parallax(stack: Stack, tracker: KeyframeTracker) -> bool:
    """Return whether flow is useful in over a third of the trials on poorly fitted frames."""
    indices = [index for index, parallax in tracker.parallaxes.items() if parallax > MIN_PARALLAX]
    indices = indices[:: 1 + len(indices) // MAX_FLOW_TRIAL_COUNT]
    trials = (is_flow_useful(stack, i, tracker.get_transform(i - 1, i)) for i in indices)
    return sum(trials) > len(indices) / 3


def warn_about_parallax(stack: Stack, tracker: KeyframeTracker, corrected: set[int]) -> None:
    """Warn about the frames with visible parallax whose indices are not in `corrected`."""
    threshold = max(3, VISIBLE_PARALLAX * max(stack.size))
    remaining = {
        stack.sources[index].name: parallax
        for index, parallax in tracker.parallaxes.items()
        if parallax > threshold and index not in corrected
    }
    if remaining:
        warn_input(
            f"parts of {', '.join(remaining)} stay about {max(remaining.values()):.0f} pixels out "
            "of alignment, from parallax or a moving subject; check the result for doubled edges"
        )
