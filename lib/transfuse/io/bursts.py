"""Splitting one directory of consecutive shots into its exposure brackets or focus stacks."""

from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL.ExifTags import Base

from transfuse.base.errors import InputError, warn_input
from transfuse.image.luma import compute_luma
from transfuse.image.source import Source
from transfuse.io import exif
from transfuse.io.discovery import warn_skipped
from transfuse.io.sources import open_scene

MIN_PAUSE, MAX_INTERVAL = 3, 120  # seconds; a gap between the two is compared with those nearby
EXPOSURE_TOLERANCE = 0.15  # stops; exposures this close are the same setting
MIN_VIEW_CORRELATION = 0.7  # between the thumbnails of two shots of the same view


class Shot(NamedTuple):
    """A file with one frame, and the settings that it was taken with."""

    path: Path
    source: Source
    capture_time: float  # seconds; NaN if unknown
    exposure_time: float  # seconds; 0 if unknown
    exposure: float  # stops; NaN if unknown


def group_into_scenes(
    paths: list[Path], task: str, count: int | None
) -> tuple[list[list[Path]], list[str]]:
    """Return each scene's files in shooting order, and a message for each file that is in none.

    With `count`, every scene has that many frames. A warning names any doubtful split.
    """
    shots, scenes, problems = list[Shot](), list[list[Path]](), list[str]()
    for path in paths:
        try:
            source, *other_frames = open_scene(path, task)
        except InputError as error:
            problems.append(str(error))
            continue
        if other_frames:  # a multi-page TIFF, or a FLIR camera's two images
            scenes.append([path])
        else:
            shots.append(describe_shot(path, source))
    timed_shots = [shot for shot in shots if np.isfinite(shot.capture_time)]
    timed_shots.sort(key=lambda shot: shot.capture_time)

    if count:  # a damaged file keeps its index, or every later scene would be shifted by one
        order = [path for path in paths if [path] not in scenes]
        if len(timed_shots) == len(order):
            order = get_paths(timed_shots)
        end = len(order) // count * count
        problems = [f"{path}: left over from scenes of {count}" for path in order[end:]]
        return scenes + [order[i : i + count] for i in range(0, end, count)], problems

    metered_shots = [shot for shot in shots if np.isfinite(shot.exposure)]
    if task == "exposure" and len(metered_shots) > len(timed_shots) and is_bracketed(metered_shots):
        bursts = [metered_shots]
    elif task in ("exposure", "focus") and timed_shots:
        bursts = split_at_pauses(timed_shots)
    else:
        bursts = []
    grouped_paths = {shot.path for burst in bursts for shot in burst}
    advice = "nothing says which scene it belongs to; use subdirectories, or give batch a --count"
    problems += [f"{path}: {advice}" for path in get_paths(shots) if path not in grouped_paths]
    groups = bursts
    if task == "exposure":
        groups = [bracket for burst in bursts for bracket in split_into_brackets(burst)]
    warn_skipped([group[0].path for group in groups if len(group) == 1], "shot alone")
    groups = [group for group in groups if len(group) > 1]
    for first, second in pairwise(groups):
        if may_be_one_scene(first, second, task):
            warn_input(
                f"{first[0].path} to {second[-1].path.name} may be one scene, but were split "
                f"before {second[0].path.name}; to fuse them together, move them to a subdirectory"
            )
    return scenes + list(map(get_paths, groups)), problems


def describe_shot(path: Path, source: Source) -> Shot:
    """Read a shot's capture time and exposure from its EXIF tags."""
    exposure_time = exif.get_setting(source.tags, Base.ExposureTime, 0)
    exposure = np.log2(exif.compute_exposure(source.tags))
    return Shot(path, source, exif.get_capture_time(source.tags), exposure_time, exposure)


def get_paths(shots: list[Shot]) -> list[Path]:
    """Return the shots' paths."""
    return [shot.path for shot in shots]


def split_at_pauses(shots: list[Shot]) -> list[list[Shot]]:
    """Split time-ordered shots at each gap much longer than those nearby, and at a new size."""
    gaps = [
        max(0, b.capture_time - a.capture_time - max(a.exposure_time, b.exposure_time))
        for a, b in pairwise(shots)
    ]
    bursts = [shots[:1]]
    for index, (previous, shot) in enumerate(pairwise(shots)):
        nearby_gaps = sorted(gaps[max(0, index - 3) : index + 4])
        typical_gap = nearby_gaps[(len(nearby_gaps) - 1) // 3]  # between pairs, half are pauses
        is_pause = gaps[index] > np.clip(4 * typical_gap, MIN_PAUSE, MAX_INTERVAL)
        if is_pause or shot.source.size != previous.source.size:
            bursts.append([])
        bursts[-1].append(shot)
    return bursts


def is_bracketed(shots: list[Shot]) -> bool:
    """Return whether all the exposures are known, and some differ."""
    return bool(shots and np.ptp([shot.exposure for shot in shots]) > EXPOSURE_TOLERANCE)


def have_same_pattern(brackets: list[list[Shot]]) -> bool:
    """Return whether the brackets have the same exposure steps. Each may be metered anew."""
    if len(set(map(len, brackets))) > 1:
        return False
    exposures = np.array([[shot.exposure for shot in bracket] for bracket in brackets])
    return bool(np.ptp(exposures - exposures[:, :1], axis=0).max() < 2 * EXPOSURE_TOLERANCE)


def split_into_brackets(burst: list[Shot]) -> list[list[Shot]]:
    """Split a burst where its pattern of exposures restarts, or else where an exposure recurs."""
    if not is_bracketed(burst):
        return [burst]
    exposures = [shot.exposure for shot in burst]
    if len(set(np.sign(np.diff(exposures)))) > 1:  # a monotonic series is one bracket
        for length in range(2, len(burst) // 2 + 1):
            brackets = [burst[i : i + length] for i in range(0, len(burst), length)]
            if have_same_pattern(brackets):
                return brackets
    brackets = [[]]
    for shot in burst:
        if any(abs(shot.exposure - other.exposure) < EXPOSURE_TOLERANCE for other in brackets[-1]):
            brackets.append([])
        brackets[-1].append(shot)
    return brackets


def may_be_one_scene(first: list[Shot], second: list[Shot], task: str) -> bool:
    """Return whether two consecutive groups show one view, and are not a repeated bracket."""
    if task == "exposure" and have_same_pattern([first, second]):
        # Two halves of an evenly spaced bracket have the same steps too, but do not overlap.
        a, b = ([shot.exposure for shot in group] for group in (first, second))
        if max(min(a), min(b)) < min(max(a), max(b)) - EXPOSURE_TOLERANCE:
            return False
    if first[-1].source.size != second[0].source.size:
        return False
    try:
        lumas = (compute_luma(shot.source.load()) for shot in (first[-1], second[0]))
        thumbnails = [
            cv2.resize(luma.astype(np.float32), (32, 32), interpolation=cv2.INTER_AREA).ravel()
            for luma in lumas
        ]
    except InputError:  # reported when the scene is fused
        return False
    if min(map(np.ptp, thumbnails)) == 0:
        return False
    return bool(np.min(np.corrcoef(thumbnails)) > MIN_VIEW_CORRELATION)
