"""Registration of images from different modalities, such as a thermal and a visible camera.

Their intensities are unrelated, but their edges have the same orientation. Each image is converted
to an orientation field, and a search over scale, rotation and translation maximises the fields'
correlation. See docs/multimodal.md.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from numpy import ndarray as Array

from transfuse.base.errors import InputError
from transfuse.image.stack import Stack
from transfuse.registration.control_points import Points, fit_control_points
from transfuse.registration.exposure_mapping import extrapolate_smoothly
from transfuse.registration.warping import (
    Thumbnail,
    WarpedStack,
    build_resize_transform,
    build_translation,
    get_corners,
    transform_points,
    warp_image,
)

THUMBNAIL_SIDE = 1000  # pixels; larger images are downscaled to this first
MIN_SIDE = 16  # pixels; smaller images are refused
# The diagonal, in pixels, at which the image with the narrower field of view is compared.
SEARCH_DIAGONAL, REFINEMENT_DIAGONAL = 128, 360
SEARCH_ANGLES = np.radians([-4, -2, 0, 2, 4])
# Ratios of the wider field of view to the narrower one.
SMALL_VIEW_RATIOS, LARGE_VIEW_RATIOS = 1.035 ** np.arange(-4, 5), 1.035 ** np.arange(5, 30)
CANDIDATE_COUNT = 6  # this many of the search's best transforms are refined
MIN_SEPARATION = 0.03  # of the diagonal; transforms closer than this are the same candidate
MIN_SCORE_RATIO = 1.6  # of the best candidate's score to the second best
MIN_IMPROVEMENT = 2  # of a small correction's score to the score without it
MIN_SCORE = 0.075  # unrelated images reach about 0.05


@dataclass
class Candidate:
    """A 3x3 transform between two images, and the correlation of their orientation fields."""

    score: float
    transform: Array


def register_multimodal(
    stack: Stack, reference_index: int | None, points: Points | None
) -> WarpedStack:
    """Register every image to the one at `reference_index` (default: the first of the largest).

    Transforms are fitted to the control `points` if given, and otherwise estimated from the images.
    Raises `InputError` if no transform is clearly best.
    """
    sizes = [source.size for source in stack.sources]
    if reference_index is None:
        reference_index = sizes.index(stack.size)
    stack.size, stack.report.reference = sizes[reference_index], reference_index
    warped = WarpedStack(stack)
    for index in range(len(stack)):
        if index != reference_index:
            first_index, second_index = sorted((index, reference_index))
            if points is None:
                transform = estimate_pair_transform(stack, first_index, second_index)
            else:
                transform = fit_control_points(points, stack.sources)
            warped.set_transform(
                index, transform if index == second_index else np.linalg.inv(transform)
            )
    return warped


def estimate_pair_transform(stack: Stack, first_index: int, second_index: int) -> Array:
    """Return the 3x3 transform from one image of `stack` to another, or raise `InputError`."""
    thumbnails = [
        Thumbnail.from_stack(stack, i, THUMBNAIL_SIDE) for i in (first_index, second_index)
    ]
    # Missing pixels are extrapolated, so that the outline of a mask is not an edge.
    first_luma, second_luma = (
        extrapolate_smoothly(thumbnail.luma, thumbnail.valid_mask.astype(np.float32))
        for thumbnail in thumbnails
    )
    first, second = stack.sources[first_index], stack.sources[second_index]
    if (transform := estimate_multimodal_transform(first_luma, second_luma)) is None:
        raise InputError(
            f"{second.name} cannot be registered with {first.name}: no transform fits clearly "
            "better than the others. Give two or more control points with --points (points=)"
        )
    if is_already_registered(first_luma, second_luma, transform):
        return build_resize_transform(first.size, second.size)
    return np.asarray(
        build_resize_transform(second_luma.shape, second.size)
        @ transform
        @ build_resize_transform(first.size, first_luma.shape)
    )


def estimate_multimodal_transform(first: Array, second: Array) -> Array | None:
    """Return the 3x3 similarity transform from `first` to `second`, (h, w) float32 lumas on 0..1.

    The two may differ in size. Returns None unless one transform is clearly best.
    """
    if min(*first.shape, *second.shape) < MIN_SIDE:
        return None
    candidates: list[Candidate] = []
    stages = (SMALL_VIEW_RATIOS, False), (LARGE_VIEW_RATIOS, False), (LARGE_VIEW_RATIOS, True)
    for view_ratios, is_swapped in stages:
        narrow, wide = (second, first) if is_swapped else (first, second)
        coarse_candidates = list(search_transforms(narrow, wide, view_ratios))
        for coarse in select_distinct(coarse_candidates, narrow.shape, CANDIDATE_COUNT):
            refined = refine_transform(narrow, wide, coarse.transform)
            if is_swapped:
                refined.transform = np.linalg.inv(refined.transform)
            candidates.append(refined)
        best, *others = select_distinct(candidates, first.shape, 2)
        if best.score > max([MIN_SCORE, *(MIN_SCORE_RATIO * other.score for other in others)]):
            return best.transform
    return None


def is_already_registered(first: Array, second: Array, transform: Array) -> bool:
    """Return whether `transform` is a small correction that is not clearly better than none.

    Edges lie at slightly different positions in different modalities, so the correlation peaks a
    pixel or two off even for a registered pair. The lumas may have different resolutions.
    """
    no_motion = build_resize_transform(first.shape, second.shape)
    if compute_separation(no_motion, transform, first.shape) > MIN_SEPARATION:
        return False
    template, into_template = compute_resized_field(first, REFINEMENT_DIAGONAL)
    field, into_field = compute_resized_field(second, REFINEMENT_DIAGONAL)
    score, baseline = (
        correlate_fields(template, field, into_field @ candidate @ np.linalg.inv(into_template))
        for candidate in (transform, no_motion)
    )
    return score < MIN_IMPROVEMENT * baseline


def compute_separation(first: Array, second: Array, size: tuple[int, ...]) -> float:
    """Return how far two transforms of an image of `size` disagree: the mean distance at its
    corners, as a fraction of its diagonal."""
    corners = get_corners(size)
    offsets = transform_points(np.linalg.inv(first) @ second, corners) - corners
    return float(np.hypot(*offsets.T).mean() / np.hypot(size[0], size[1]))


def select_distinct(
    candidates: list[Candidate], size: tuple[int, ...], count: int
) -> list[Candidate]:
    """Return the best `count` candidates for an image of `size`, by non-maximum suppression."""
    selected: list[Candidate] = []
    for candidate in sorted(candidates, key=lambda candidate: -candidate.score):
        if all(
            compute_separation(better.transform, candidate.transform, size) > MIN_SEPARATION
            for better in selected
        ):
            selected.append(candidate)
        if len(selected) == count:
            break
    return selected


def compute_orientation_field(luma: Array) -> Array:
    """Map an (h, w) float32 luma to (h, w, 2): the real and imaginary parts of g² / (|g|² + ε).

    g is the gradient as a complex number. Squaring doubles its angle, so an edge from dark to
    bright equals one from bright to dark. The division gives faint and strong edges equal weight.
    """
    smoothed = cv2.GaussianBlur(luma, (0, 0), 1)
    dx, dy = cv2.Sobel(smoothed, -1, 1, 0), cv2.Sobel(smoothed, -1, 0, 1)
    power = dx * dx + dy * dy
    power += 0.3 * float(np.sqrt(power).mean()) ** 2 + 1e-8  # ε
    field = cv2.merge([(dx * dx - dy * dy) / power, 2 * dx * dy / power])
    # Without the local mean, two regions do not match merely because both are mostly horizontal.
    return np.asarray(field - cv2.blur(field, (21, 21)))


def compute_resized_field(luma: Array, diagonal: float) -> tuple[Array, Array]:
    """Resize `luma` to `diagonal` pixels. Return its orientation field and the resize transform."""
    factor = diagonal / np.hypot(*luma.shape)
    size = max(2, round(luma.shape[0] * factor)), max(2, round(luma.shape[1] * factor))
    interpolation = cv2.INTER_AREA if factor < 1 else cv2.INTER_CUBIC
    resized = cv2.resize(luma, size[::-1], interpolation=interpolation)
    return compute_orientation_field(resized), build_resize_transform(luma.shape, size)


def build_rotation(size: tuple[int, ...], angle: float, scale: float = 1) -> Array:
    """Return the 3x3 rotation by `angle` (radians) and `scale` about the centre of `size`."""
    rows = cv2.getRotationMatrix2D((size[1] / 2, size[0] / 2), np.degrees(angle), scale)
    return np.vstack([rows, [0, 0, 1]])


def warp_field(field: Array, transform: Array, size: tuple[int, ...]) -> Array:
    """Resample an orientation field onto a grid of `size`; it is zero outside its image."""
    return warp_image(field, transform, size, cv2.INTER_LINEAR, cv2.BORDER_CONSTANT)


def correlate_fields(template: Array, field: Array, transform: Array) -> float:
    """Return the normalised correlation, -1..1, of `template` with `field` at `transform`."""
    warped = warp_field(field, transform, template.shape)
    norms = np.linalg.norm(warped) * np.linalg.norm(template)
    return float(np.vdot(warped, template) / (norms + 1e-9))


def search_transforms(narrow: Array, wide: Array, view_ratios: Array) -> Iterator[Candidate]:
    """Yield the best translation from `narrow` to `wide` for each view ratio and search angle.

    All translations are scored at once, as a cross-correlation in the Fourier domain.
    """
    template, into_template = compute_resized_field(narrow, SEARCH_DIAGONAL)
    height, width = template.shape[:2]
    rotations = [build_rotation(template.shape, angle) for angle in SEARCH_ANGLES]
    rotated_templates = [warp_field(template, rotation, template.shape) for rotation in rotations]
    for view_ratio in view_ratios:
        field, into_field = compute_resized_field(wide, SEARCH_DIAGONAL * view_ratio)
        # The narrower image may extend beyond the wider by a fifth of its size.
        top, left = (
            max(0, template_side - field_side) // 2 + template_side // 5
            for template_side, field_side in zip((height, width), field.shape[:2], strict=True)
        )
        field = np.pad(field, ((top, top), (left, left), (0, 0)))
        dft_size = tuple(map(cv2.getOptimalDFTSize, field.shape[:2]))
        valid_shifts = np.s_[: field.shape[0] - height + 1, : field.shape[1] - width + 1]
        power = field[..., 0] ** 2 + field[..., 1] ** 2
        energy = cv2.blur(power, (width, height), anchor=(0, 0))[valid_shifts]
        norm = np.sqrt(energy + 0.2 * energy.max() + 1e-9)
        field_spectrum = compute_spectrum(field, dft_size)
        for rotation, rotated in zip(rotations, rotated_templates, strict=True):
            template_spectrum = compute_spectrum(rotated, dft_size)
            product = cv2.mulSpectrums(field_spectrum, template_spectrum, 0, conjB=True)
            scores = cv2.idft(product, flags=cv2.DFT_SCALE)[..., 0][valid_shifts] / norm
            _, score, _, (x, y) = cv2.minMaxLoc(scores)
            transform = build_translation((x - left, y - top)) @ np.linalg.inv(rotation)
            yield Candidate(score, np.linalg.inv(into_field) @ transform @ into_template)


def compute_spectrum(field: Array, size: tuple[int, ...]) -> Array:
    """Return the Fourier transform of a complex (h, w, 2) field, zero-padded to `size`."""
    bottom, right = size[0] - field.shape[0], size[1] - field.shape[1]
    return cv2.dft(cv2.copyMakeBorder(field, 0, bottom, 0, right, cv2.BORDER_CONSTANT))


def refine_transform(narrow: Array, wide: Array, transform: Array) -> Candidate:
    """Return the local maximum of the fields' normalised correlation nearest to `transform`."""
    from scipy.optimize import minimize

    template, into_template = compute_resized_field(narrow, REFINEMENT_DIAGONAL)
    view_ratio = np.hypot(*wide.shape) / np.hypot(*narrow.shape) / np.sqrt(np.linalg.det(transform))
    field, into_field = compute_resized_field(wide, REFINEMENT_DIAGONAL * view_ratio)
    initial, size = into_field @ transform @ np.linalg.inv(into_template), template.shape

    def build_transform(offsets: Array) -> Array:
        """`offsets`: rotation, scale, x and y, each as the displacement of a corner in pixels."""
        angle, scale_change = 2 * offsets[:2] / REFINEMENT_DIAGONAL
        rotation = build_rotation(size, angle, 1 + scale_change)
        return np.asarray(initial @ build_translation(offsets[2:]) @ rotation)

    def compute_cost(offsets: Array) -> float:
        return -correlate_fields(template, field, build_transform(offsets))

    options = {"initial_simplex": 1.5 * np.eye(5, 4), "xatol": 0.15, "fatol": 1}
    optimum = minimize(compute_cost, np.zeros(4), method="Nelder-Mead", options=options)
    refined = np.linalg.inv(into_field) @ build_transform(optimum.x) @ into_template
    return Candidate(-optimum.fun, refined)
