"""Correct parallax in a hand-held focus stack by dense optical flow (Kroeger et al., 2016).

Near objects shift more than far ones, which no single transform explains. Flow can also mimic
defocus and invent motion, so it is kept only where it is verified; elsewhere the frame's transform
applies alone. Within this module a flow is float32 (h, w, 2), in pixels of its own grid.
"""

import cv2
import numpy as np
from numpy import ndarray as Array

from transfuse.image.stack import Stack
from transfuse.registration.warping import Size, Thumbnail, WarpedStack, limit_size

TRIAL_SIDE, FLOW_SIDE = 200, 1024  # the longer side in `is_flow_useful`, and in `correct_parallax`
STORED_SIDE = 192  # the longer side of a stored flow
MIN_SIDE = 32  # the shortest side that the flow's patches fit in
MAX_TRIAL_RATIO = 0.65  # flow must leave at most this fraction of the difference between frames
MAX_ROUND_TRIP_ERROR = 1.0  # pixels, plus a tenth of the flow's length
MAX_ERROR_RATIO = 0.8  # of the local difference between frames with the flow to that without
NOISE_LEVEL = 1.0  # grey levels out of 255; a smaller local difference counts as none
MAX_STRAIN = 0.2  # pixels of flow per pixel, between neighbouring frames; at 1 the image folds
MIN_VERIFIED_FRACTION = 0.75  # of the pixels; a flow that fails in more is not used anywhere
OCCLUSION_WIDTH = 11  # stored pixels; an unverified strip narrower than this is an object's outline


def prepare_luma(thumbnail: Thumbnail, sigma: float) -> Array:
    """Return the (h, w) luma of `thumbnail` as uint8, blurred by `sigma` pixels."""
    return cv2.convertScaleAbs(cv2.GaussianBlur(thumbnail.luma, (0, 0), sigma), alpha=255)


def match_brightness(luma: Array, target: Array) -> Array:
    """Scale uint8 `luma` to the mean of `target`."""
    return cv2.convertScaleAbs(luma, alpha=(target.mean() + 1) / (luma.mean() + 1))


def estimate_flow(fixed: Array, moving: Array) -> Array:
    """Return the flow from each pixel of (h, w) uint8 `fixed` to its position in `moving`."""
    estimator = cv2.DISOpticalFlow.create(cv2.DISOpticalFlow_PRESET_MEDIUM)
    return np.asarray(estimator.calc(fixed, moving, None))  # type: ignore[call-overload]


def sample_along_flow(image: Array, flow: Array, interpolation: int = cv2.INTER_LINEAR) -> Array:
    """Return image(p + flow(p)) for an (h, w) or (h, w, C) `image`."""
    y, x = np.indices(flow.shape[:2], np.float32)
    positions = x + flow[..., 0], y + flow[..., 1]
    return cv2.remap(image, *positions, interpolation, None, cv2.BORDER_REPLICATE)


def downscale_map(values: Array, max_side: int) -> Array:
    """Area-average (h, w) or (h, w, C) `values` to at most `max_side` pixels."""
    size = limit_size(values.shape, max_side)
    return cv2.resize(values, size[::-1], interpolation=cv2.INTER_AREA)


def is_flow_useful(stack: Stack, index: int, transform: Array) -> bool:
    """Return whether a coarse flow explains much of how frame `index` differs from the one before.

    The 3x3 `transform` maps that frame to this one. A fine flow would also explain defocus, and
    bend a stack that was taken from a tripod.
    """
    previous, current = (Thumbnail.from_stack(stack, i, TRIAL_SIDE) for i in (index - 1, index))
    fixed, moving = prepare_luma(previous, 1), prepare_luma(current.warp(transform, stack.size), 1)
    if min(fixed.shape) < MIN_SIDE:
        return False
    moving = match_brightness(moving, fixed)
    coarse_flow = cv2.resize(downscale_map(estimate_flow(fixed, moving), 16), fixed.shape[::-1])
    inner = np.s_[8:-8, 8:-8]
    error = cv2.norm(fixed[inner], sample_along_flow(moving, coarse_flow)[inner])
    return error < MAX_TRIAL_RATIO * cv2.norm(fixed[inner], moving[inner])


def compute_strain(flow: Array) -> Array:
    """Return (h, w): the norm of the derivative of `flow`, in pixels per pixel."""
    derivatives = [cv2.Sobel(flow, -1, dx, 1 - dx, None, 1, 0.5) for dx in (1, 0)]
    return np.asarray(np.sqrt(np.square(derivatives).sum(axis=(0, 3))))


def verify_flow(fixed: Array, moving: Array, flow: Array) -> Array:
    """Return (h, w) bool: where `flow`, from uint8 `fixed` to `moving`, can be trusted.

    There, a flow estimated separately in the opposite direction leads back to the start, and the
    frames differ clearly less than without flow.
    """
    round_trip = flow + sample_along_flow(estimate_flow(moving, fixed), flow)
    tolerance = MAX_ROUND_TRIP_ERROR + 0.1 * np.hypot(flow[..., 0], flow[..., 1])
    error, error_without_flow = (
        cv2.blur(cv2.absdiff(fixed, image).astype(np.float32), (15, 15))
        for image in (sample_along_flow(moving, flow), moving)
    )
    is_consistent = np.hypot(round_trip[..., 0], round_trip[..., 1]) < tolerance
    return np.asarray(is_consistent & (error < MAX_ERROR_RATIO * error_without_flow + NOISE_LEVEL))


def resize_flow(flow: Array, size: Size) -> Array:
    """Return `flow` on a grid of `size`, in pixels of that grid."""
    interpolation = cv2.INTER_AREA if size[0] < flow.shape[0] else cv2.INTER_LINEAR
    factors = np.divide(size[1::-1], flow.shape[1::-1], dtype=np.float32)
    return np.asarray(cv2.resize(flow, size[1::-1], interpolation=interpolation) * factors)


def update_flow(fixed: Array, moving: Array, previous_flow: Array) -> Array | None:
    """Return the flow between two (h, w) uint8 lumas, on the smaller grid of `previous_flow`.

    `previous_flow` is the neighbouring frame's, and stays wherever the new flow is unverified or
    its change is too strained. Narrow strips are exempt: along an object's outline each frame shows
    background that the other hides, which no flow can match. Returns None if too little is
    verified, because a partial flow bends the image where it ends.
    """
    moving = match_brightness(moving, fixed)
    flow = estimate_flow(fixed, moving)
    change = resize_flow(flow, previous_flow.shape) - previous_flow
    verified = downscale_map(verify_flow(fixed, moving, flow).astype(np.float32), STORED_SIDE)
    verified *= compute_strain(change) < MAX_STRAIN
    if verified.mean() < MIN_VERIFIED_FRACTION:
        return None
    lengths = np.hypot(change[..., 0], change[..., 1])
    max_length = 1.5 * float(np.quantile(lengths[verified > 0.5], 0.99)) + 1e-6
    change *= (max_length / np.maximum(lengths, max_length))[..., None]  # limit isolated mismatches
    kernel = np.ones((OCCLUSION_WIDTH, OCCLUSION_WIDTH), np.uint8)
    weight = cv2.blur(cv2.morphologyEx(verified, cv2.MORPH_CLOSE, kernel), kernel.shape)
    return np.asarray(previous_flow + change * weight[..., None])


def correct_parallax(warped: WarpedStack) -> set[int]:
    """Store in `warped` the flow from the reference frame to the other matched frames.

    Working outwards from the reference, each frame is matched to its registered neighbour, whose
    defocus is most alike. Returns the later frame's index for each pair whose flow was verified.
    """
    stack, reference_index = warped.stored, warped.stored.report.reference
    verified_indices: set[int] = set()
    if min(limit_size(stack.size, FLOW_SIDE)) < MIN_SIDE:
        return verified_indices
    reference_luma = prepare_luma(warped.create_thumbnail(reference_index, FLOW_SIDE), 0.7)
    for indices in (range(reference_index - 1, -1, -1), range(reference_index + 1, len(stack))):
        previous_index, previous_luma = reference_index, reference_luma
        flow: Array = np.zeros((*limit_size(reference_luma.shape, STORED_SIDE), 2), np.float32)
        for index in stack.iterate_indices("estimating flow", indices):
            frame = stack.report.frames[index]
            if not frame.matched:
                continue
            luma = prepare_luma(warped.create_thumbnail(index, FLOW_SIDE), 0.7)
            if (updated_flow := update_flow(previous_luma, luma, flow)) is not None:
                flow = updated_flow
                verified_indices.add(max(index, previous_index))
            previous_index = index
            previous_luma = sample_along_flow(luma, resize_flow(flow, luma.shape), cv2.INTER_CUBIC)
            if flow.any():
                warped.flows[index] = flow / np.array(flow.shape[1::-1], np.float32)
                lengths = np.linalg.norm(warped.flows[index] * stack.size[::-1], axis=2)
                frame.parallax = float(lengths.max())
                warped.set_transform(index, np.eye(3) if frame.motion is None else frame.motion)
    return verified_indices
