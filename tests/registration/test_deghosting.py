"""Removal of objects that move during a bracket."""

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from skimage.metrics import peak_signal_noise_ratio as psnr

import transfuse
from study import samples
from transfuse.datasets.synthetic.primitives import simulate_exposure, simulate_sensor
from transfuse.registration.deghosting import detect_motion

RADIANCE = samples.convert_to_unit(samples.load_sample("exposure", "truth")) ** 2.2
PATCH = RADIANCE[80:180, 190:250]
TRAJECTORY = np.s_[240:360, 40:460]


def simulate_frames(scenes, stops=(-2, 0, 2), noise=0.003):
    rng = np.random.default_rng(0)
    pairs = zip(scenes, stops, strict=True)
    return [simulate_sensor(simulate_exposure(scene, stop), noise, rng) for scene, stop in pairs]


def paste_patch(background, patch, top, left):
    scene = background.copy()
    scene[top : top + patch.shape[0], left : left + patch.shape[1]] = patch
    return scene


def simulate_bracket(positions, stops=(-2, 0, 2), background=RADIANCE, patch=PATCH, step=70):
    """Return one frame per exposure, with `patch` at `positions[i]` steps from the left."""
    scenes = [paste_patch(background, patch, 250, 50 + step * position) for position in positions]
    return simulate_frames(scenes, stops)


def fuse_bracket(frames, **options):
    return transfuse.fuse(frames, "exposure", "mertens", **options)


@pytest.mark.parametrize("stops", [(-2, 0, 2), (0, 2, -2), (-3, -1.5, 0, 1.5, 3)])
def test_moving_object_appears_once(stops):
    moving = simulate_bracket(range(len(stops)), stops)
    fusion = transfuse.fusion_of(moving, "exposure", "mertens")
    reference_index = fusion.report.ghost_reference
    assert abs(stops[reference_index]) < 2
    expected = fuse_bracket(simulate_bracket([reference_index] * len(stops), stops))[TRAJECTORY]
    assert psnr(expected, fusion.image[TRAJECTORY]) > 33
    assert psnr(expected, fuse_bracket(moving, deghost=False)[TRAJECTORY]) < 27


@pytest.mark.parametrize("size, enlargement", [((10, 4), 1), ((20, 8), 2), ((12, 10), 4)])
def test_small_moving_figure_appears_once(size, enlargement):
    background = cv2.resize(RADIANCE[:300, :420], None, fx=enlargement, fy=1)
    background[230:290] = 0.12 + 0.1 * background[230:290]  # a road
    options = {"background": background, "patch": np.full((*size, 3), 0.06), "step": 15}
    moving = simulate_bracket([0, 1, 2], **options)
    trajectory = np.s_[250 : 250 + size[0], 50 : 80 + size[1]]
    expected = fuse_bracket(simulate_bracket([1, 1, 1], **options), align=False)[trajectory]
    assert psnr(expected, fuse_bracket(moving, align=False, deghost=True)[trajectory]) > 36
    assert psnr(expected, fuse_bracket(moving, align=False)[trajectory]) < 28


def test_figure_of_ten_pixels_is_found_in_frames_4000_pixels_wide():
    background = np.tile(0.12 + 0.1 * RADIANCE[:300, :400], (1, 10, 1))
    options = {"background": background, "patch": np.full((10, 4, 3), 0.06), "step": 15}
    frames = simulate_bracket([0, 1], (0, 2), **options)
    fusion = transfuse.fusion_of(frames, "exposure", "mean", align=False, deghost=True)
    assert fusion.report.ghost_reference is not None


def test_object_that_overlaps_itself_is_masked_whole():
    shirt = np.full((140, 120, 3), (0.3, 0.08, 0.05))
    shirt[30:60, 50:70] *= 0.92  # a pocket, too faint to be detected by itself
    scenes = [paste_patch(RADIANCE, shirt, 150 + shift, 200 + shift) for shift in (0, 20)]
    mask = detect_motion(*simulate_frames(scenes, (0, 1.5)), np.ones(RADIANCE.shape[:2], bool))
    assert mask[170:290, 220:320].all() and mask.mean() < 0.16


@pytest.mark.parametrize("reference_index", [0, 2])
def test_reference_option_selects_the_object_position(reference_index):
    fused = fuse_bracket(simulate_bracket([0, 1, 2]), reference=reference_index)[TRAJECTORY]
    static_results = (fuse_bracket(simulate_bracket([i] * 3), align=False) for i in range(3))
    scores = [psnr(static[TRAJECTORY], fused) for static in static_results]
    assert np.argmax(scores) == reference_index and max(scores) > min(scores) + 5


def test_object_clipped_in_the_middle_frame_is_taken_from_a_darker_frame():
    background = paste_patch(RADIANCE, np.full((140, 260, 3), 0.5), 230, 30)
    options = {"background": background, "patch": 1.2 + 2 * PATCH}
    fusion = transfuse.fusion_of(simulate_bracket([0, 1, 2], **options), "exposure", "mertens")
    expected = fuse_bracket(simulate_bracket([0, 0, 0], **options))
    assert fusion.report.ghost_reference == 0
    assert psnr(expected[TRAJECTORY], fusion.image[TRAJECTORY]) > 33


@given(st.integers(0, 200), st.floats(-3, 1), st.floats(0.5, 3), st.floats(0, 0.03))
def test_static_frames_have_no_motion(offset, stop, gap, noise):
    scene = RADIANCE[offset : offset + 160, offset : offset + 200]
    frames = simulate_frames([scene, scene], (stop, stop + gap), noise)
    for source, target in (frames, frames[::-1]):
        assert not detect_motion(source, target, np.ones(scene.shape[:2], bool)).any()


def test_glare_is_not_motion():
    rows, columns = np.indices(RADIANCE.shape[:2])
    glare = 0.01 * np.exp(-((rows - 200) ** 2 + (columns - 250) ** 2) / (2 * 50**2))
    frames = simulate_frames([RADIANCE, RADIANCE + glare[..., None]], (0, 2))
    assert not detect_motion(*frames, np.ones(glare.shape, bool)).any()


def test_static_bracket_is_unchanged():
    frames = simulate_bracket([1, 1, 1])
    np.testing.assert_array_equal(fuse_bracket(frames), fuse_bracket(frames, align=False))


def test_deghost_follows_align_unless_given():
    frames = simulate_bracket([0, 1, 2])
    with_ghosts, without_ghosts = fuse_bracket(frames, deghost=False), fuse_bracket(frames)
    np.testing.assert_array_equal(fuse_bracket(frames, align=False), with_ghosts)
    np.testing.assert_array_equal(fuse_bracket(frames, align=False, deghost=True), without_ghosts)
    with pytest.raises(transfuse.InputError, match="exposure"):
        transfuse.fuse(frames[:2], "infrared", deghost=True)


@pytest.mark.parametrize(
    "stops, reference_index, region",
    [
        ((-2, 0, 2), 1, np.s_[260:340, 200:240]),  # hidden in the brightest frame only
        ((-3, -2, 0), 2, np.s_[260:340, 130:170]),  # hidden in the reference's neighbour
    ],
)
def test_background_clipped_in_the_reference_is_kept_from_a_darker_frame(
    stops, reference_index, region
):
    window = paste_patch(RADIANCE, 1.5 + 2 * RADIANCE[220:380, 20:300], 220, 20)
    moving = simulate_bracket([0, 1, 2], stops, window)
    assert moving[reference_index][region].min() > 250
    stack = transfuse.fusion_of(moving, "exposure", "mean", reference=reference_index).stack
    np.testing.assert_allclose(stack.pixels(0)[region], moving[0][region], atol=1)


@pytest.mark.parametrize(
    "convert", [lambda x: x[..., 1], lambda x: x * np.uint16(257), lambda x: x / 255]
)
def test_grey_and_high_bit_depth_frames_are_deghosted_without_modifying_the_input(convert):
    moving, static = (list(map(convert, simulate_bracket(p))) for p in ([0, 1, 2], [1, 1, 1]))
    for frame in moving:
        frame.flags.writeable = False
    assert psnr(fuse_bracket(static)[TRAJECTORY], fuse_bracket(moving)[TRAJECTORY]) > 31


def test_channels_of_a_bracket_share_the_reference_and_the_masks(tmp_path):
    moving, still = simulate_bracket([0, 1, 2]), simulate_bracket([1, 1, 1])
    planes = np.array([[a[..., 1], b[..., 0] // 2] for a, b in zip(moving, still, strict=True)])
    tifffile.imwrite(tmp_path / "stack.tif", planes, imagej=True, metadata={"axes": "ZCYX"})
    fusion = transfuse.fusion_of(tmp_path / "stack.tif", "exposure", "mean", reference=1)
    first, second = fusion.stack, *fusion.other_channels
    for index in (0, 2):
        assert first.report.frames[index].ghosts == second.report.frames[index].ghosts > 0
        assert psnr(still[index][..., 1][TRAJECTORY], first.pixels(index)[TRAJECTORY]) > 30
        assert psnr(planes[index, 1][TRAJECTORY], second.pixels(index)[TRAJECTORY]) > 30


def test_small_object_inside_a_wide_faint_difference_is_found():
    background = 0.12 + 0.1 * RADIANCE
    shadow = np.zeros_like(background)
    shadow[200:300, 30:230] = 0.15
    shaded = background * (1 - cv2.GaussianBlur(shadow, (0, 0), 10))
    figure = paste_patch(shaded, np.full((8, 3, 3), 0.02), 250, 100)
    source, target = simulate_frames([background, figure], (0, 1))
    mask = detect_motion(source, target, np.ones(source.shape[:2], bool))
    assert mask[250:258, 100:103].all() and mask.mean() < 0.002


def test_small_object_on_a_strong_edge_is_found_near_known_motion():
    background = 0.12 + 0.1 * RADIANCE
    background[251:254] = 0.002  # a railing, which keeps the patches correlated
    figure = background.copy()
    figure[249:256, 100:103] *= 0.5
    source, target = simulate_frames([background, figure], (0, 1))
    valid_mask, known_motion = np.ones(source.shape[:2], bool), np.zeros(source.shape[:2], bool)
    known_motion[249:256, 93:96] = True
    assert not detect_motion(source, target, valid_mask).any()
    assert detect_motion(source, target, valid_mask, known_motion)[249:256, 100:103].all()


def test_dark_background_does_not_make_the_brightest_frame_the_reference():
    background, stops = 0.008 + 0.004 * RADIANCE, (-3, -1.5, 0, 1.5, 3)
    frames = simulate_bracket(range(5), stops, background, np.full((11, 3, 3), 0.1), step=15)
    fusion = transfuse.fusion_of(frames, "exposure", "mean", align=False, deghost=True)
    assert fusion.report.ghost_reference < 4
