"""Estimate the transform between two frames of one camera, and verify it against no motion."""

from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray as Array

from transfuse.registration.global_search import exceeds_chance, propose_transforms
from transfuse.registration.patch_matching import (
    MIN_CORRELATION,
    Patches,
    Pyramid,
    PyramidLevel,
    match_patches,
    select_patches,
)
from transfuse.registration.transform_fitting import fit_transform
from transfuse.registration.warping import compute_max_displacement, get_corners

MAX_ITERATIONS = 6  # per pyramid level
TARGET_ERROR = 0.08  # pixels; a standard error that finer levels need not improve
CLEAR_ERROR_RATIO = 0.5  # of a finer level's standard error to a coarser one's: a clear gain
MAX_UNDETECTED_MOTION = 0.35  # pixels; finer levels are skipped once the motion is known to be less
NEGLIGIBLE_DISPLACEMENT = 0.2  # pixels; defocus alone can shift a whole frame's matches this far
MIN_SUPPORT = 0.5  # with less `Matches.support`, larger motions are searched for too
MIN_DENSE_COUNT = 8  # fewer matches at a coarse level suggest a small subject
MAX_SCALE = 1.5  # between two frames
MAX_ROTATION_DEGREES = 45
MIN_WIN_RATIO = 3  # of the patches that a motion improves to those that it worsens, by weight
MIN_COARSER_WIN_RATIO = 2  # the same at the next coarser level, where the motion is half as large
MIN_MEAN_GAIN = 0.06  # in the logarithm of (1 - correlation), per patch


@dataclass
class Estimate:
    """The motion from a fixed frame to a moving one. Lengths are in pixels of the full frame."""

    transform: Array  # 3x3; to be applied only if `is_verified`
    is_verified: bool  # False if the frames match about as well without motion
    standard_error: float  # at the edge of the frame
    level_index: int  # the pyramid level that it was fitted at
    points: Array  # (N, 2): the centres of the patches that matched
    support: float  # see `Matches.support`
    parallax: float  # the distance from `transform` that a tenth of the matches exceed

    def compute_distance(self, other: Array) -> float:
        """Return the most that the 3x3 transform `other` differs from this one at `points`."""
        return compute_max_displacement(np.linalg.inv(other) @ self.transform, self.points)


def is_plausible(transform: Array) -> bool:
    """Return whether a camera could have moved by the 3x3 `transform` between two frames."""
    linear = transform[:2, :2]
    larger, smaller = np.linalg.svd(linear, compute_uv=False)
    degrees = np.degrees(np.arctan2(linear[1, 0] - linear[0, 1], np.trace(linear)))
    return bool(
        1 / MAX_SCALE < smaller <= larger < MAX_SCALE and abs(degrees) < MAX_ROTATION_DEGREES
    )


def refine_at_level(fixed: Pyramid, moving: Pyramid, index: int, guess: Array) -> Estimate | None:
    """Alternate matching and fitting at level `index` from the 3x3 `guess`; None if that fails."""
    level = fixed[index]
    transform = level.convert_to_level(guess)
    patch_indices = select_patches(level, moving[index], transform)
    if not len(patch_indices):
        return None
    fixed_patches = Patches.sample(level, patch_indices, np.eye(3))
    for _ in range(MAX_ITERATIONS):
        moving_patches = Patches.sample(moving[index], patch_indices, transform)
        matches = match_patches(
            fixed_patches, moving_patches, level.centres[patch_indices], transform
        )
        fit = fit_transform(matches, transform, level.shape)
        if fit is None or not is_plausible(fit.transform):
            return None
        step = compute_max_displacement(np.linalg.inv(transform) @ fit.transform, matches.sources)
        transform = fit.transform
        if step < max(0.3, fit.standard_error):
            break
    assert fit is not None
    return Estimate(
        level.convert_to_frame(transform),
        fit.is_verified,
        fit.standard_error * level.scale,
        index,
        matches.sources * level.scale,
        matches.support,
        fit.parallax * level.scale,
    )


def select_estimate(finer: Estimate | None, coarser: Estimate | None) -> Estimate | None:
    """Return the `finer` level's estimate if it is about as precise, and not from a few matches."""
    if finer is None or coarser is None:
        return finer or coarser
    # An error of over a pixel of the level suggests parallax. The matches that remain then lie at
    # one depth, and fit more precisely although they explain less of the frame.
    min_fraction = 0.6 if finer.standard_error > 2**finer.level_index else 0.3
    has_enough_matches = len(finer.points) >= min_fraction * len(coarser.points)
    # A motion that appears only where most detail stops matching may be defocus or banding.
    is_doubtful = not coarser.is_verified and finer.support < 0.5 * coarser.support
    max_ratio = CLEAR_ERROR_RATIO if is_doubtful else 1.2
    if has_enough_matches and finer.standard_error < max_ratio * coarser.standard_error:
        return replace(finer, support=max(finer.support, coarser.support))
    return coarser


def is_final(estimate: Estimate) -> bool:
    """Return whether `estimate` is precise enough, or rules out any motion worth correcting."""
    upper_bound = estimate.compute_distance(np.eye(3)) + estimate.standard_error
    is_motionless = not estimate.is_verified and upper_bound < MAX_UNDETECTED_MOTION
    return is_motionless or estimate.standard_error < TARGET_ERROR


def refine_coarse_to_fine(fixed: Pyramid, moving: Pyramid, guess: Array) -> Estimate | None:
    """Refine the 3x3 `guess` level by level, and return the most precise level's estimate.

    Under heavy defocus or noise, that is not the finest level. After a precise estimate one level
    is skipped, and it is refined after all if the next one gains too little precision.
    """
    best: Estimate | None = None
    index, has_skipped = len(fixed) - 1, False
    while index >= 0:
        estimate = refine_at_level(fixed, moving, index, best.transform if best else guess)
        if best and has_skipped:
            error = estimate.standard_error if estimate else np.inf
            if error > CLEAR_ERROR_RATIO * best.standard_error:  # the skipped level may be best
                best = select_estimate(
                    refine_at_level(fixed, moving, index + 1, best.transform), best
                )
        best, has_skipped = select_estimate(estimate, best), False
        if best and best.level_index == index:
            has_skipped = index % 2 == 0 and best.standard_error < 0.25 * fixed[index].scale
        elif best and best.level_index > index + 1 and len(best.points) >= MIN_DENSE_COUNT:
            break  # finer levels hold only noise, unless the subject is too small for this one
        if best and is_final(best):
            break
        index -= 2 if has_skipped else 1
    return best


def compute_correlation_gains(fixed: PyramidLevel, moving: PyramidLevel, transform: Array) -> Array:
    """Return (N,), from -1 to 1: how much better each patch correlates moved than unmoved.

    `transform` is in frame pixels. The patches include those that each hypothesis would select, so
    also ones that the transform was not fitted to. An unmoved patch's correlation counts whatever
    its sign, because defocus can invert a periodic pattern.
    """
    hypotheses = fixed.convert_to_level(transform), np.eye(3)
    indices = np.array(sorted({i for h in hypotheses for i in select_patches(fixed, moving, h)}))
    patches = Patches.sample(fixed, indices, np.eye(3))
    moved, unmoved = (patches.correlate(Patches.sample(moving, indices, h)) for h in hypotheses)
    moved, unmoved = moved.clip(MIN_CORRELATION), np.abs(unmoved).clip(MIN_CORRELATION)
    return np.asarray(np.log((1.02 - unmoved) / (1.02 - moved)).clip(-1, 1))


def compute_win_margin(gains: Array, loss_weight: float) -> float:
    """Return the sum of (N,) `gains`, with the negative ones multiplied by `loss_weight`."""
    return float(np.where(gains > 0, gains, loss_weight * gains).sum())


def improves_correlation(fixed: Pyramid, moving: Pyramid, estimate: Estimate) -> bool:
    """Return whether clearly more patches correlate better under `estimate` than unmoved.

    The next coarser level must not contradict it. A real motion displaces all spatial frequencies
    alike, whereas a change of defocus displaces only the finest ones that the frames resolve.
    """
    index, transform = estimate.level_index, estimate.transform
    gains = compute_correlation_gains(fixed[index], moving[index], transform)
    if compute_win_margin(gains, MIN_WIN_RATIO) <= MIN_MEAN_GAIN * np.count_nonzero(gains):
        return False
    if index == len(fixed) - 1:
        return True
    coarser_gains = compute_correlation_gains(fixed[index + 1], moving[index + 1], transform)
    return compute_win_margin(coarser_gains, MIN_COARSER_WIN_RATIO) >= 0


def estimate_transform(fixed: Pyramid, moving: Pyramid, guess: Array) -> Estimate | None:
    """Estimate the motion near the 3x3 `guess`, and verify it.

    Returns None if the frames' relative position is unknown: too few patches match, or they
    suggest a large motion that fails verification.
    """
    estimate = refine_coarse_to_fine(fixed, moving, guess)
    if estimate is None:
        return None
    transform, level = estimate.transform, fixed[estimate.level_index]
    displacement = compute_max_displacement(transform, get_corners(fixed[0].shape))
    is_single_object = np.ptp(estimate.points, axis=0).max() <= 3 * level.patch_side * level.scale
    if (
        estimate.is_verified
        and displacement > max(NEGLIGIBLE_DISPLACEMENT, 3 * estimate.standard_error)
        and improves_correlation(fixed, moving, estimate)
        and (not is_single_object or exceeds_chance(fixed, moving, transform, estimate.points))
    ):
        return estimate
    is_small = estimate.compute_distance(np.eye(3)) < 2 * level.scale
    return replace(estimate, is_verified=False) if is_small else None


def search_transform(fixed: Pyramid, moving: Pyramid) -> Estimate | None:
    """As `estimate_transform`, without a guess: try no motion first, and then a global search."""
    best = estimate_transform(fixed, moving, np.eye(3))
    if best and best.support >= MIN_SUPPORT:
        return best
    for guess in filter(is_plausible, propose_transforms(fixed, moving)):
        if best and best.compute_distance(guess) < fixed[-1].scale:
            continue  # it would converge to the same estimate
        estimate = estimate_transform(fixed, moving, guess)
        if (
            estimate
            and estimate.is_verified
            and (best is None or estimate.support > 1.2 * best.support)
            and exceeds_chance(fixed, moving, estimate.transform, estimate.points)
        ):
            best = estimate
            if best.support >= MIN_SUPPORT:
                break
    return best
