"""Distinguish a frame of another scene from one that is only dark, clipped or defocused."""

from collections import Counter

import numpy as np
from numpy import ndarray as Array

from transfuse.base.errors import InputError
from transfuse.image.stack import Stack
from transfuse.registration.keyframes import KeyframeTracker
from transfuse.registration.warping import Size, Thumbnail

NOISE_LEVEL = 0.012  # on 0..1; a smaller difference in luma may be noise
MIN_SIMILARITY = 0.55  # between frames of one scene; see `compute_similarity`
MIN_MATCHED_SIMILARITY = 0.2  # the same if their patches matched: much of the scene may have moved
MAX_COMPARISON_COUNT = 8  # with preceding frames, and again with earlier scenes


def compute_differences(thumbnail: Thumbnail, distance: int = 3) -> Array:
    """Return the luma differences over `distance` pixels in x and y, flattened; 0 for noise."""
    luma = np.where(thumbnail.valid_mask, thumbnail.luma, np.nan)
    along_x, along_y = luma[:, distance:] - luma[:, :-distance], luma[distance:] - luma[:-distance]
    differences = np.concatenate([along_x.ravel(), along_y.ravel()])
    return np.where(np.abs(differences) > NOISE_LEVEL, differences, 0)


def compute_similarity(first: Thumbnail, second: Thumbnail) -> float | None:
    """Return how well the signs of two thumbnails' gradients agree, which no exposure changes.

    The result runs from -1 to 1, and is near 0 for different scenes. It is None if the thumbnails
    share too little detail to tell.
    """
    products = compute_differences(first) * compute_differences(second)
    if np.count_nonzero(products) < 0.02 * len(products):
        return None
    weights = np.sqrt(np.abs(products))
    return float(weights @ np.sign(products) / weights.sum())


def is_featureless(thumbnail: Thumbnail) -> bool:
    """Return whether a frame is blank or only noise, whose differences ignore distance."""
    distant, adjacent = (np.square(compute_differences(thumbnail, d)).mean() for d in (3, 1))
    return bool(distant <= 1.3 * adjacent)


def group_by_scene(
    thumbnails: list[Thumbnail], tracker: KeyframeTracker, frame_size: Size
) -> dict[int, int]:
    """Map the index of each frame with enough detail to that of the first frame of its scene."""
    scenes: dict[int, int] = {}
    for index, thumbnail in enumerate(thumbnails):
        if is_featureless(thumbnail):
            continue
        if not scenes:
            scenes[index] = index
            continue
        recent_frames = list(scenes)[::-1][:MAX_COMPARISON_COUNT]
        for other in recent_frames + sorted(set(scenes.values()))[:MAX_COMPARISON_COUNT]:
            registered = thumbnail.warp(tracker.get_transform(other, index), frame_size)
            similarity = compute_similarity(thumbnails[other], registered)
            if similarity is None:
                continue
            # Two frames that matched the same keyframe count as matched to each other.
            keyframe_index = tracker.keyframe_indices.get(index, -1)
            is_matched = keyframe_index in (other, tracker.keyframe_indices.get(other))
            if similarity > (MIN_MATCHED_SIMILARITY if is_matched else MIN_SIMILARITY):
                scenes[index] = scenes[other]
                break
            scenes[index] = index
    return scenes


def validate_same_scene(
    stack: Stack, thumbnails: list[Thumbnail], tracker: KeyframeTracker
) -> None:
    """Raise an InputError that names a frame outside the scene that most frames show."""
    scenes = group_by_scene(thumbnails, tracker, stack.size)
    frame_counts = Counter(scenes.values())
    if len(frame_counts) < 2:
        return
    main_index = frame_counts.most_common(1)[0][0]
    outliers = [index for index, scene in scenes.items() if scene != main_index]
    name, main_name = stack.sources[outliers[0]].name, stack.sources[main_index].name
    outlier = thumbnails[outliers[0]]
    rotated = Thumbnail(outlier.image[::-1, ::-1].copy(), outlier.valid_mask[::-1, ::-1].copy())
    if (compute_similarity(thumbnails[main_index], rotated) or 0) > MIN_SIMILARITY:
        raise InputError(
            f"{name} is upside down relative to {main_name}: rotate it, or leave it out"
        )
    count_note = f" (one of {len(outliers)} such frames)" if len(outliers) > 1 else ""
    raise InputError(
        f"{name} does not match {main_name}{count_note}: check --task (task=), which is "
        f"{stack.task}; or leave it out, split several scenes with `transfuse batch`, or fuse the "
        "frames as they are with --no-align (align=False)"
    )
