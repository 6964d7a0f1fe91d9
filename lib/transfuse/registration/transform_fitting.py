"""Fit a transform to patch matches, and choose its complexity by cross-validation.

The models are nested: no motion, translation, similarity and homography. Each match is predicted
from all the other matches, and a model replaces a simpler one only if it predicts clearly better.

Every model has one more parameter, the distance by which all bright areas grew. Clipping, and
defocus followed by gamma encoding, cause such growth, which would otherwise pass for a zoom.
"""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray as Array

from transfuse.registration.patch_matching import Matches
from transfuse.registration.warping import (
    Size,
    compute_max_displacement,
    get_corners,
    transform_points,
)

NO_MOTION, TRANSLATION, SIMILARITY, HOMOGRAPHY = MODELS = range(4)
PARAMETER_COUNTS = (1, 3, 5, 9)  # by model, including the growth of bright areas
MIN_MATCH_COUNTS = (0, 3, 6, 24)  # by model
MIN_MOTION_GAIN = 0.35  # the fraction of no motion's held-out loss that a model must remove
MIN_MODEL_GAINS = {SIMILARITY: 0.15, HOMOGRAPHY: 0.25}  # the same, to replace a simpler model
MIN_T_STATISTIC = 2.5  # a gain must also be this many of its own standard errors
MIN_HOMOGRAPHY_SIGNIFICANCE = 3  # standard errors between it and a simpler model, at a corner
MAX_OUTLINE_SHIFT = 1.5  # pixels; defocus and clipping can move a subject's outline this far
MAX_EXTRAPOLATION = 2  # the ratio of a slight motion at the corners to that at the matches
GROWTH_PRIOR = 0.3  # pixels; the standard deviation expected of the growth of bright areas
MAX_PARALLAX_ERROR = 0.25  # pixels; a match with a larger standard error is no evidence of parallax
REWEIGHTING_COUNT = 5


@dataclass
class Fit:
    """A fitted transform. Lengths are in the pixels that the matches use."""

    transform: Array  # 3x3
    standard_error: float  # of a similarity's displacement at the edge of the image
    is_verified: bool  # whether it predicts held-out matches clearly better than no motion does
    parallax: float  # the distance from the transform that a tenth of the matches exceed


def build_design_matrix(sources: Array, targets: Array, directions: Array) -> Array:
    """Return (N, 2, 8): the displacement along each of `directions` per unit of each parameter.

    The parameters are those of `build_transform`. Multiplying by the homography's denominator
    makes the equations linear in them.
    """
    x, y = sources.T[:, :, None]
    u, v = directions.transpose(2, 0, 1)
    target = np.einsum("nij,nj->ni", directions, targets)
    similarity = [u, v, u * x + v * y, v * x - u * y]
    return np.stack([*similarity, u * x - v * y, u * y + v * x, -target * x, -target * y], axis=2)


def build_transform(parameters: Array) -> Array:
    """Return the 3x3 transform for (8,) `parameters`, which are all zero for the identity."""
    x, y, scale, rotation, stretch, shear, tilt_x, tilt_y = parameters
    return np.array(
        [
            [1 + scale + stretch, shear - rotation, x],
            [shear + rotation, 1 + scale - stretch, y],
            [tilt_x, tilt_y, 1],
        ]
    )


def estimate_outlier_scale(squared_errors: Array) -> Array:
    """Return (..., 1): the squared error that marks an outlier among (..., N) `squared_errors`."""
    rank = int(0.4 * squared_errors.shape[-1])
    return np.asarray(np.maximum(2, 2 * np.sort(squared_errors)[..., rank, None]))


def fit_models(design: Array, observed: Array, initial_errors: Array) -> tuple[Array, Array, Array]:
    """Solve `design` (N, 2, 9) @ parameters = `observed` (N, 2) for the 4 models at once.

    The arguments are in standard errors. Iteratively reweighted least squares, started from the
    (N, 2) `initial_errors`, discounts whatever moved within the scene. Returns the (4, 9)
    parameters, their (4, 9) variances, and the (4, N) squared error of each match when it is left
    out of the fit.
    """
    count, rows = len(design), design.reshape(-1, 9)
    information = (design.transpose(0, 2, 1) @ design).reshape(count, 81)
    evidence = np.einsum("nip,ni->np", design, observed)
    is_free = np.arange(9) < np.array(PARAMETER_COUNTS)[:, None]
    penalties = np.where(is_free, [GROWTH_PRIOR**-2, *[1e-6] * 8], 1e20)[..., None] * np.eye(9)
    errors = np.array([observed, initial_errors, initial_errors, initial_errors])
    for _ in range(REWEIGHTING_COUNT):
        squared_errors = errors[..., 0] ** 2 + errors[..., 1] ** 2
        outlier_scales = estimate_outlier_scale(squared_errors)
        weights = (1 + squared_errors / (2 * outlier_scales)) ** -2  # Geman-McClure
        covariances = np.linalg.inv((weights @ information).reshape(-1, 9, 9) + penalties)
        parameters = np.einsum("mpq,mq->mp", covariances, weights @ evidence) * is_free
        errors = observed - (parameters @ rows.T).reshape(-1, count, 2)
    # Leaving a match out of a linear fit multiplies its error by the inverse of (1 - leverage).
    projected = (rows @ covariances).reshape(-1, count, 2, 9) * weights[..., None, None]
    leverages = projected @ design.transpose(0, 2, 1)
    held_out_errors = np.linalg.solve(1.000001 * np.eye(2) - leverages, errors[..., None])
    variances = np.diagonal(covariances, axis1=1, axis2=2).clip(0) * outlier_scales / 2
    return parameters, variances, np.square(held_out_errors).sum(axis=(2, 3))


def is_clearly_better(squared_errors: Array, baseline: Array, min_gain: float) -> bool:
    """Return whether (N,) held-out `squared_errors` are significantly below `baseline`'s."""
    outlier_scale = estimate_outlier_scale(squared_errors)
    loss, baseline_loss = np.log1p(np.array([squared_errors, baseline]) / outlier_scale)
    gains = baseline_loss - loss
    margin = MIN_T_STATISTIC * gains.std() / np.sqrt(len(gains) - 1)
    return bool(gains.mean() > max(min_gain * baseline_loss.mean(), margin))


def fit_transform(matches: Matches, initial: Array, size: Size) -> Fit | None:
    """Fit the simplest adequate motion to `matches` in an image of `size`; None if too few.

    The 3x3 `initial` transform decides which matches start as inliers.
    """
    models = [model for model in MODELS[1:] if len(matches) >= MIN_MATCH_COUNTS[model]]
    if not models:
        return None
    # Coordinates of about unit size around the matches keep the equations well conditioned.
    centre, radius = matches.sources.mean(axis=0), max(size) / 2
    to_pixels = np.array([[radius, 0, centre[0]], [0, radius, centre[1]], [0, 0, 1]])
    sources, targets = (matches.sources - centre) / radius, (matches.targets - centre) / radius
    motion_design = radius * build_design_matrix(sources, targets, matches.directions)
    design = np.dstack([matches.dilations, motion_design]) * matches.precisions[..., None]

    def compute_errors(transform: Array) -> Array:
        offsets = matches.targets - transform_points(transform, matches.sources)
        return np.asarray(np.einsum("nij,nj->ni", matches.directions, offsets) * matches.precisions)

    observed, initial_errors = compute_errors(np.eye(3)), compute_errors(initial)
    parameters, variances, held_out = fit_models(design, observed, initial_errors)
    transforms = [to_pixels @ build_transform(p[1:]) @ np.linalg.inv(to_pixels) for p in parameters]
    standard_errors = radius * np.sqrt(variances[:, 1:].sum(axis=1))
    chosen = TRANSLATION
    for model in models[1:]:
        if model == HOMOGRAPHY:
            # Cross-validation does not test the extrapolation from the matches to the corners.
            a, b = (transform_points(transforms[m], get_corners(size)) for m in (model, chosen))
            distance = np.linalg.norm(a - b, axis=1).max()
            if distance < MIN_HOMOGRAPHY_SIGNIFICANCE * standard_errors[model]:
                continue
        if is_clearly_better(held_out[model], held_out[chosen], MIN_MODEL_GAINS[model]):
            chosen = model

    transform = transforms[chosen]
    # A small subject's outline can mimic a slight zoom, which would move the corners far.
    # Such a motion counts only if a translation verifies it.
    at_matches = compute_max_displacement(transform, matches.sources)
    at_corners = compute_max_displacement(transform, get_corners(size))
    is_extrapolated = at_matches < min(MAX_OUTLINE_SHIFT, at_corners / MAX_EXTRAPOLATION)
    tested = TRANSLATION if is_extrapolated else chosen
    is_precise = matches.precisions > 1 / MAX_PARALLAX_ERROR
    distances = np.hypot(*(compute_errors(transform) / matches.precisions * is_precise).T)
    return Fit(
        transform / transform[2, 2],
        float(standard_errors[min(models[-1], SIMILARITY)]),
        is_clearly_better(held_out[tested], held_out[NO_MOTION], MIN_MOTION_GAIN),
        float(np.sort(distances)[len(distances) * 9 // 10]),
    )
