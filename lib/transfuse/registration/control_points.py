"""Registration from control points, for image pairs that cannot be registered automatically."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy import ndarray as Array

from transfuse.base.errors import InputError, reraise_as_input_error
from transfuse.base.files import PathLike
from transfuse.image.source import Source
from transfuse.registration.points_file import ROW_FORMAT, read_points
from transfuse.registration.warping import fit_similarity, get_corners, transform_points

Points = PathLike | Array | list[Any] | tuple[Any, ...]
Model = Callable[[Array], Array | None]  # fits a 3x3 transform to (N, 4) rows, if it can
MAX_RESIDUAL = 0.02  # of the second image's diagonal; a larger residual is an error in the points
MIN_HOMOGRAPHY_POINTS = 5  # four determine a homography, and a fifth checks it
SUSPECT_COUNT = 10  # only the points with the largest residuals are tested as outliers


def load_points(points: Points) -> tuple[str, Array, list[str]]:
    """Return a name for messages, the (N, 4) rows of x1, y1, x2, y2, and a label for each row."""
    if isinstance(points, str | os.PathLike):
        name = str(points)
        rows, line_numbers = read_points(Path(points).expanduser())
        labels = [f"line {line_number}" for line_number in line_numbers]
    else:
        with reraise_as_input_error("points", ValueError, TypeError):
            name, rows = "points", np.array(points, float, ndmin=1)
        if rows.ndim == 3 and len(rows) == 2:  # the first image's points, and the second's
            rows = np.hstack(list(rows))
        labels = [f"row {index + 1}" for index in range(len(rows))]
    if rows.ndim != 2 or rows.shape[1] != 4 or len(rows) < 2:
        raise InputError(f"{name}: expected at least two rows of {ROW_FORMAT}")
    return name, rows, labels


def fit_similarity_model(rows: Array) -> Array | None:
    """Return the least-squares translation, rotation and scale; None if the points coincide."""
    if not np.ptp(rows[:, :2], axis=0).any():
        return None
    return fit_similarity(rows[:, :2], rows[:, 2:], np.ones(len(rows)))


def fit_homography_model(rows: Array) -> Array | None:
    """Return the least-squares homography; None if the points are too few or degenerate."""
    if len(rows) < MIN_HOMOGRAPHY_POINTS:
        return None
    return cv2.findHomography(rows[:, :2], rows[:, 2:])[0]


def compute_residuals(transform: Array | None, rows: Array) -> Array:
    """Return each row's (N,) distance in pixels from where `transform` maps its first point."""
    if transform is None:
        return np.full(len(rows), np.inf)
    return np.asarray(np.hypot(*(transform_points(transform, rows[:, :2]) - rows[:, 2:]).T))


def find_outlier(fit: Model, rows: Array, tolerance: float) -> int | None:
    """Return the index of the only row without which the others agree closely, if there is one.

    The largest residual does not identify it, because a least-squares fit spreads its error.
    """
    residuals = compute_residuals(fit(rows), rows)
    suspects = np.argsort(-residuals)[:SUSPECT_COUNT]
    subsets = (np.delete(rows, index, axis=0) for index in suspects)
    errors = np.array([compute_residuals(fit(subset), subset).max() for subset in subsets])
    smallest, second_smallest = np.sort(errors)[:2]
    is_unique = 3 * smallest + 0.5 < min(second_smallest, residuals.max())
    return int(suspects[errors.argmin()]) if is_unique and smallest < tolerance / 2 else None


def has_moderate_perspective(homography: Array, size: tuple[int, int]) -> bool:
    """Return whether no corner of an image of `size` is twice as distant as another."""
    depths = get_corners(size) @ homography[2, :2] + homography[2, 2]
    return bool(depths.min() > depths.max() / 2)


def fit_control_points(points: Points, sources: list[Source]) -> Array:
    """Return the 3x3 transform from the first of two `sources` to the second.

    `points` is a file, (N, 4) rows of x1, y1, x2, y2 in pixels, or two (N, 2) arrays. The transform
    is a similarity, or a homography if five or more points clearly need one. Raises `InputError`
    for inconsistent points, naming the wrong one only if the others identify it.
    """
    if len(sources) != 2:
        raise InputError(f"control points need exactly two images, got {len(sources)}")
    name, rows, labels = load_points(points)
    for source, coordinates in zip(sources, (rows[:, :2], rows[:, 2:]), strict=True):
        height, width = source.size
        is_inside = ((coordinates >= -1) & (coordinates <= (width, height))).all(axis=1)
        if not is_inside.all():
            (x, y), label = coordinates[is_inside.argmin()], labels[is_inside.argmin()]
            raise InputError(
                f"{name}, {label}: ({x:g}, {y:g}) is outside {source.name}, which is "
                f"{width}x{height}; expected {ROW_FORMAT}"
            )
        if np.ptp(coordinates, axis=0).max() < 2:
            raise InputError(f"{name}: the points in {source.name} must be 2 or more pixels apart")

    tolerance = MAX_RESIDUAL * float(np.hypot(*sources[1].size))
    transform = fit_similarity(rows[:, :2], rows[:, 2:], np.ones(len(rows)))
    if (error := compute_residuals(transform, rows).max()) <= tolerance / 5:
        return transform
    # An outlier is sought first, since a homography is flexible enough to absorb one.
    if (outlier := find_outlier(fit_similarity_model, rows, tolerance)) is None:
        homography = fit_homography_model(rows)
        if homography is not None and has_moderate_perspective(homography, sources[0].size):
            homography_error = compute_residuals(homography, rows).max()
            if homography_error < error / 2:
                transform, error = homography, homography_error
        if error > tolerance / 2:
            outlier = find_outlier(fit_homography_model, rows, tolerance)
    if outlier is not None and error > tolerance / 2:
        raise InputError(f"{name}, {labels[outlier]}: this point disagrees with the others")
    if error > tolerance:
        raise InputError(
            f"{name}: the {len(rows)} points are inconsistent (residual {error:.0f} pixels, limit "
            f"{tolerance:.0f}), and do not identify the wrong one; check them all, or add more"
        )
    return transform
