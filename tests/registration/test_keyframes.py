"""The transforms that `KeyframeTracker` estimates, against known motion."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from study import hard_scenes, samples
from study.simulated_stacks import SCENE_KINDS, simulate_stack
from transfuse.datasets.synthetic.primitives import (
    apply_defocus,
    simulate_exposure,
    simulate_sensor,
    transform_image,
)
from transfuse.image.luma import compute_luma
from transfuse.registration.keyframes import KeyframeTracker
from transfuse.registration.pairwise import Estimate, select_estimate
from transfuse.registration.warping import compute_max_displacement, get_corners

GREY = compute_luma(samples.convert_to_unit(samples.load_sample("exposure", "truth")))
CORNERS = get_corners(GREY.shape)


def estimate_transforms(lumas):
    tracker = KeyframeTracker()
    for luma in lumas:
        tracker.add_frame(luma)
    return tracker.transforms


def compute_corner_error(transform, shift=(0, 0), degrees=0, scale=1):
    expected = np.vstack([cv2.getRotationMatrix2D((255.5, 199.5), degrees, scale), [0, 0, 1]])
    expected[:2, 2] += shift
    return compute_max_displacement(np.linalg.inv(expected) @ transform, CORNERS)


@given(
    st.tuples(st.floats(-30, 30), st.floats(-30, 30)),
    st.floats(-12, 12),
    st.floats(0.95, 1.05),
    st.sampled_from(["defocus", "exposure"]),
)
def test_similarity_is_recovered_within_half_a_pixel(shift, degrees, scale, change):
    rng = np.random.default_rng(0)
    if change == "defocus":
        first, second = GREY, apply_defocus(GREY, 2.5)
    else:
        first, second = (simulate_exposure(GREY**2.2, stops) for stops in (-3, 1.5))
    views = first, transform_image(second, shift, degrees, scale)
    transform = estimate_transforms(simulate_sensor(view, 0.003, rng) for view in views)[1]
    assert compute_corner_error(transform, shift, degrees, scale) < 0.5


@pytest.mark.parametrize("degrees", [10, -25, 40])
def test_large_rotation_is_recovered(degrees, rng):
    views = GREY, transform_image(GREY * 0.6, (20, -10), degrees)
    transform = estimate_transforms(simulate_sensor(view, 0.003, rng) for view in views)[1]
    assert compute_corner_error(transform, (20, -10), degrees) < 0.5


def test_motion_is_recovered_if_no_region_is_sharp_in_both_frames(rng):
    is_left, blurred = np.arange(GREY.shape[1]) < 256, apply_defocus(GREY, 7)
    first, second = np.where(is_left, GREY, blurred), np.where(is_left, blurred, GREY)
    views = first, transform_image(second, (9, 4), 0, 1.03)
    transform = estimate_transforms(simulate_sensor(view, 0.003, rng) for view in views)[1]
    assert compute_corner_error(transform, (9, 4), 0, 1.03) < 1


def test_homography_is_recovered(rng):
    corners = CORNERS.astype(np.float32)
    offsets = np.float32([[8, 5], [-6, -4], [4, 7], [-7, -3]])
    expected = cv2.getPerspectiveTransform(corners, corners + offsets)
    tilted = cv2.warpPerspective(GREY, expected, (512, 400), borderMode=cv2.BORDER_REFLECT)
    transform = estimate_transforms(simulate_sensor(view, 0.003, rng) for view in (GREY, tilted))[1]
    assert compute_max_displacement(np.linalg.inv(expected) @ transform, corners) < 0.7


def test_drift_too_slow_to_verify_between_neighbours_is_accumulated(rng):
    views = [transform_image(GREY, (0.1 * index, 0)) for index in range(21)]
    transforms = estimate_transforms(simulate_sensor(view, 0.003, rng) for view in views)
    assert compute_corner_error(transforms[20], (2, 0)) < 0.35


@pytest.mark.parametrize("side, shift", [(60, (9, -5)), (100, (150, 80)), (200, (-7, 3))])
def test_subject_on_textureless_background_is_registered(side, shift, rng):
    scene = np.full((900, 1200), 0.1, np.float32)
    subject = cv2.resize(GREY[:, 56:456], (side, side), interpolation=cv2.INTER_AREA)
    disc = samples.create_ellipse_mask(subject.shape, (side / 2,) * 2, (side / 2,) * 2) > 0
    scene[300 : 300 + side, 700 : 700 + side][disc] = subject[disc]
    views = scene, transform_image(apply_defocus(scene, 1.5), shift)
    transform = estimate_transforms(simulate_sensor(view, 0.004, rng) for view in views)[1]
    centre = np.array([700 + side / 2, 300 + side / 2, 1])
    np.testing.assert_allclose((transform @ centre - centre)[:2], shift, atol=0.3)


def test_blank_frame_does_not_break_the_chain(rng):
    views = GREY, GREY * 0, transform_image(GREY, (4, -3))
    transforms = estimate_transforms(simulate_sensor(view, 0, rng) for view in views)
    assert compute_corner_error(transforms[2], (4, -3)) < 0.2


@pytest.mark.parametrize("kind", SCENE_KINDS)
@settings(max_examples=3)
@given(seed=st.integers(0, 10**6))
def test_motionless_stack_moves_less_than_half_a_pixel(kind, seed):
    frames = simulate_stack(kind, seed).frames
    corners = get_corners(frames[0].shape)
    assert max(compute_max_displacement(t, corners) for t in estimate_transforms(frames)) < 0.5


def test_homography_is_not_extrapolated_from_small_defocused_subjects():
    frames = simulate_stack("plain", 1037).frames
    corners = get_corners(frames[0].shape)
    assert max(compute_max_displacement(t, corners) for t in estimate_transforms(frames)) < 0.5


def test_different_round_cells_are_not_matched(rng):
    planes = np.zeros((2, 256, 256), np.float32)
    planes[0, 60, 70] = planes[1, 180, 150] = 40
    frames = [simulate_sensor(cv2.GaussianBlur(p, (0, 0), 3) + 0.1, 0.005, rng) for p in planes]
    np.testing.assert_array_equal(estimate_transforms(frames)[1], np.eye(3))


def test_moving_object_or_unmatched_frame_causes_no_motion(rng):
    first = simulate_sensor(GREY, 0.003, rng)
    moved_object = first.copy()
    moved_object[100:300, 100:250] = first[100:300, 88:238]
    noise = rng.integers(0, 256, first.shape, np.uint8)
    for second in (moved_object, np.zeros_like(first), noise, first[::-1, ::-1].copy()):
        assert compute_corner_error(estimate_transforms([first, second])[1]) < 0.3


@pytest.mark.parametrize("seed", range(4))
def test_defocus_of_subjects_causes_no_motion(seed):
    frames = hard_scenes.simulate_drifting_background(seed)[0]
    assert max(map(compute_corner_error, estimate_transforms(map(compute_luma, frames)))) < 0.3


@pytest.mark.parametrize(
    "kind, seed", [("deep", 1015), ("deep", 4029), ("plain", 2005), ("plain", 2103)]
)
def test_defocus_that_mimics_a_shift_or_a_zoom_is_not_motion(kind, seed):
    frames = simulate_stack(kind, seed).frames
    assert all(np.array_equal(t, np.eye(3)) for t in estimate_transforms(frames))


def test_skipped_pyramid_level_is_used_if_the_finest_holds_mainly_noise():
    stack = simulate_stack("deep", 2001, is_moving=True)  # its first frames are wholly defocused
    transform = estimate_transforms(stack.frames[:6])[5]
    corners = get_corners(stack.frames[0].shape)
    error = compute_max_displacement(np.linalg.inv(stack.transforms[5]) @ transform, corners)
    assert error < 1.5  # the finest level alone gives 2.8


@pytest.mark.parametrize("error, is_selected", [(0.15, True), (1.5, False)])
def test_finer_level_with_few_matches_is_selected_only_if_subpixel(error, is_selected):
    coarser = Estimate(np.eye(3), True, 4, 2, np.zeros((36, 2)), 0.6, 0)
    finer = Estimate(np.eye(3), True, error, 0, np.zeros((13, 2)), 0.2, 0)
    assert select_estimate(finer, coarser).level_index == (0 if is_selected else 2)
