"""Brackets and focus stacks through `fuse`: borders, flow, defects, outlier frames and gains."""

import cv2
import numpy as np
import pytest
from skimage.metrics import peak_signal_noise_ratio as compute_psnr

import transfuse
from study import samples
from study.registration_trials import measure_psnr_gain
from study.simulated_stacks import simulate_stack
from transfuse.base.errors import InputWarning
from transfuse.datasets.synthetic.primitives import (
    apply_defocus,
    generate_random_field,
    render_layers,
    simulate_exposure,
    simulate_sensor,
    transform_image,
)
from transfuse.image.luma import compute_luma
from transfuse.registration.flow import resize_flow, sample_along_flow, update_flow

SCENE = samples.convert_to_unit(samples.load_sample("exposure", "truth"))
HEIGHT, WIDTH = SIZE = SCENE.shape[:2]


def simulate_bracket(scene=SCENE):
    views = [simulate_exposure(scene**2.2, stops) for stops in (-2, 0, 2)]
    return [simulate_sensor(view, 0, np.random.default_rng(0)) for view in views]


def simulate_focus_pair(rng, radius=3):
    """The left half is sharp in the first frame, and the right half in the second."""
    is_left, blurred = (np.arange(WIDTH) < WIDTH // 2)[:, None], apply_defocus(SCENE, radius)
    views = [np.where(is_sharp, SCENE, blurred) for is_sharp in (is_left, ~is_left)]
    return [simulate_sensor(view, 0.002, rng) for view in views]


def simulate_parallax_frame(shift, radii, rng):
    """A foreground, shifted in x, before a fixed background. `radii` is their defocus."""
    mask = transform_image(samples.create_ellipse_mask(SIZE, (250, 200), (130, 120)), (shift, 0))
    layers = [SCENE, transform_image(np.ascontiguousarray(SCENE[::-1]), (shift, 0))]
    return simulate_sensor(render_layers(layers, [mask], radii), 0.002, rng)


@pytest.mark.parametrize("task", ["focus", "exposure"])
def test_registered_frames_are_not_resampled(task):
    frames = samples.load_pair(task)
    np.testing.assert_array_equal(
        transfuse.fuse(frames, task), transfuse.fuse(frames, task, align=False)
    )


@pytest.mark.filterwarnings("ignore::transfuse.base.errors.InputWarning")
@pytest.mark.parametrize("kind", ["sparse", "noisy", "repetitive", "plain"])
def test_registration_of_moving_stack_loses_less_than_half_a_db(kind):
    assert measure_psnr_gain(kind, seed=1) > -0.5


@pytest.mark.parametrize("method", ["learned-pyramid", "edge"])
@pytest.mark.parametrize("scale_step", [0.006, -0.006])
def test_focus_breathing_is_corrected_to_35_db(method, scale_step, rng):
    scene = cv2.resize(SCENE, None, fx=1.25, fy=1.25, interpolation=cv2.INTER_CUBIC).clip(0, 1)
    depths, inner = np.linspace(-0.8, 6.8, scene.shape[1]), np.s_[30:-30, 30:-30]
    blurred = np.stack([apply_defocus(scene, radius) for radius in np.arange(0, 8, 0.5)])
    frames, truths = [], []
    for index in range(7):
        blur_indices = np.rint(abs(depths - index) * 2).astype(int)
        view = np.ascontiguousarray(blurred[blur_indices, :, np.arange(len(depths))].swapaxes(0, 1))
        motion = (0.7 * index, -0.4 * index), 0.08 * index, 1 + scale_step * index
        frames.append(simulate_sensor(transform_image(view, *motion)[inner], 0.002, rng))
        truths.append(simulate_sensor(transform_image(scene, *motion)[inner], 0, rng))
    aligned = transfuse.fusion_of(frames, "focus", method)
    unaligned = transfuse.fuse(frames, "focus", method, align=False)
    assert aligned.report.reference == (6 if scale_step > 0 else 0)  # the narrowest view
    expected = truths[aligned.report.reference]
    assert compute_psnr(expected, aligned.image) > 35 > compute_psnr(expected, unaligned)
    for border in (np.s_[:8], np.s_[-8:], np.s_[:, :8], np.s_[:, -8:]):
        assert compute_psnr(expected[border], aligned.image[border]) > 31


@pytest.mark.parametrize("stops", [(-2, 1), (1, -2)])
def test_uncovered_borders_leave_no_seam(stops, rng):
    first, second = (simulate_exposure(SCENE**2.2, stop) for stop in stops)
    lumas = []
    for view in (second, transform_image(second, (12, -9))):
        frames = [simulate_sensor(image[20:-20, 20:-20], 0, rng) for image in (first, view)]
        lumas.append(compute_luma(transfuse.fuse(frames, "exposure")).astype(float))
    difference = np.abs(lumas[0] - lumas[1])
    assert max(difference[:9].mean(), difference[:, -12:].mean()) < 4 and difference.mean() < 2


@pytest.mark.parametrize("step", [0, 2])
def test_flow_is_used_only_for_parallax(step, rng):
    frames = [simulate_parallax_frame(step * index, [index, 3 - index], rng) for index in range(4)]
    fusion = transfuse.fusion_of(frames, "focus")
    assert ("parallax" in str(fusion.report)) == bool(step)
    expected = simulate_parallax_frame(step * fusion.report.reference, [0, 0], rng)
    assert compute_psnr(expected, fusion.image) > 30


def test_flow_false_disables_flow(rng):
    frames = [simulate_parallax_frame(2 * index, [index, 3 - index], rng) for index in range(4)]
    report = transfuse.fusion_of(frames, "focus", "mean", flow=False).report
    assert not any(frame.parallax for frame in report.frames)


def test_flow_is_accepted_if_smooth_and_rejected_if_strained(rng):
    moving = simulate_sensor(compute_luma(SCENE), 0, rng)
    no_flow = np.zeros((150, 192, 2), np.float32)
    smooth, strained = (
        3 * np.dstack([generate_random_field(SIZE, cell_count, rng) for _ in "xy"])
        for cell_count in (3, 24)
    )
    estimate = update_flow(sample_along_flow(moving, smooth), moving, no_flow)
    assert np.median(np.abs(resize_flow(estimate, SIZE) - smooth)) < 0.2
    assert update_flow(sample_along_flow(moving, strained), moving, no_flow) is None


def test_flow_falls_back_to_zero_where_frames_show_different_things(rng):
    fixed = simulate_sensor(compute_luma(SCENE), 0, rng)
    moving = fixed.copy()
    moving[120:260, 180:320] = fixed[120:260, 180:320].T[::-1]
    estimate = update_flow(fixed, moving, np.zeros((150, 192, 2), np.float32))
    assert np.abs(resize_flow(estimate, SIZE)).max() < 2


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_hot_and_dead_pixels_leave_no_trails(dtype, rng):
    views = [apply_defocus(0.2 + 0.6 * SCENE, 0.8 * index) for index in range(5)]
    views = [transform_image(view, (2 * index, index)) for index, view in enumerate(views)]
    clean = np.array([simulate_sensor(view, 0.002, rng) for view in views])
    defective = clean.copy()
    rows, columns = rng.integers(30, 370, (2, 20))
    defective[:, rows[:10], columns[:10]], defective[:, rows[10:], columns[10:]] = 255, 0
    unit = 1 if dtype == np.uint8 else 255
    expected, actual = (
        transfuse.fuse(list((frames / unit).astype(dtype)), "focus", reference=0).astype(float)
        for frames in (clean, defective)
    )
    assert np.count_nonzero(np.abs(actual - expected).mean(axis=2) * unit > 30) <= 5


def test_point_of_motionless_scene_is_not_removed_as_a_defect(rng):
    frames = [simulate_sensor(0.5 * SCENE, 0.002, rng) for _ in range(4)]
    for frame in frames:
        frame[100, 100] = 255
    assert transfuse.fuse(frames, "focus", "mean")[100, 100].min() == 255


@pytest.mark.parametrize("index", [0, 1, 3])
def test_frame_of_another_scene_is_refused_by_name(index):
    frames = simulate_bracket()
    frames.insert(index, cv2.resize(samples.load_sample("infrared", "truth"), (WIDTH, HEIGHT)))
    with pytest.raises(transfuse.InputError, match=f"^image {index + 1} does not match.*--task"):
        transfuse.fuse(frames, "exposure", "mean")
    assert transfuse.fuse(frames, "exposure", "mean", align=False).shape == SCENE.shape


def test_upside_down_frame_is_refused_by_name():
    dark, normal, bright = simulate_bracket()
    with pytest.raises(transfuse.InputError, match=r"^image 3 is upside down"):
        transfuse.fuse([dark, normal, bright[::-1, ::-1]], "exposure", "mean")


def test_two_brackets_are_refused():
    other_scene = samples.convert_to_unit(samples.load_sample("infrared", "truth"))
    frames = simulate_bracket() + simulate_bracket(cv2.resize(other_scene, (WIDTH, HEIGHT)))
    with pytest.raises(transfuse.InputError, match=r"^image 4 .*one of 3 such"):
        transfuse.fuse(frames, "exposure", "mean")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("level, noise", [(0, 0), (0.02, 0.02), (1, 0), (0.5, 0.3)])
def test_featureless_frame_is_reported_without_a_warning(level, noise, rng):
    blank = simulate_sensor(np.full_like(SCENE, level), noise, rng)
    report = transfuse.fusion_of([*simulate_bracket(), blank], "exposure", "mean").report
    assert [frame.matched for frame in report.frames] == [True, True, True, False]
    assert "could not align image 4" in str(report)


def test_unverified_frame_is_named_in_a_warning(rng):
    planes = np.zeros((3, 256, 256), np.float32)
    planes[:2, 60, 70] = planes[2, 180, 150] = 150
    frames = [simulate_sensor(cv2.GaussianBlur(p, (0, 0), 6) + 0.1, 0.005, rng) for p in planes]
    with pytest.warns(InputWarning, match="no verified alignment for image 3:"):
        report = transfuse.fusion_of(frames, "focus", "mean").report
    assert all(frame.motion is None for frame in report.frames)


@pytest.mark.parametrize("align", [None, False])
@pytest.mark.parametrize("task", ["focus", "exposure"])
def test_transparent_borders_are_filled_from_other_frames(task, align, rng):
    frames = simulate_bracket() if task == "exposure" else simulate_focus_pair(rng, 1)
    rgba_frames = [np.dstack([frame, np.full(SIZE, 255, np.uint8)]) for frame in frames]
    rgba_frames[0][:15], rgba_frames[1][:, -20:] = 0, 0
    expected = transfuse.fuse(frames, task, "mean", align=align)
    fusion = transfuse.fusion_of(rgba_frames, task, "mean", align=align)
    assert fusion.report.frames[0].missing == pytest.approx(15 / HEIGHT)
    for border in (np.s_[:15, :-20], np.s_[15:, -20:]):
        assert compute_psnr(expected[border], fusion.image[border]) > 33


def test_fully_masked_frame_is_replaced_by_the_other():
    scan = samples.load_sample("medical", "t1")
    fused = transfuse.fuse([np.ma.masked_all(scan.shape, np.uint8), scan], "medical", "mean")
    np.testing.assert_array_equal(fused, scan)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize("dim_index", [0, 1])
def test_gain_restores_dim_and_tinted_focus_frame(dim_index, dtype, rng):
    frames = [samples.convert_to_unit(frame) for frame in simulate_focus_pair(rng)]
    tint = np.float32([0.7, 0.8, 0.9])
    frames[dim_index] = frames[dim_index] * tint
    white = 1 if dtype == np.float32 else np.iinfo(dtype).max
    fusion = transfuse.fusion_of([(frame * white).astype(dtype) for frame in frames], "focus")
    assert fusion.report.frames[1 - dim_index].gain is None
    np.testing.assert_allclose(fusion.report.frames[dim_index].gain, 1 / tint, 0.02)
    assert compute_psnr(SCENE, fusion.image / np.float32(white), data_range=1) > 35


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_gain_keeps_a_clipped_sky_white(dtype):
    scene = 0.7 * SCENE
    scene[:80] = 2
    white = 1 if dtype == np.float32 else np.iinfo(dtype).max
    frames = [((scene * gain).clip(0, 1) * white).astype(dtype) for gain in (1, 1, 1.2)]
    fusion = transfuse.fusion_of(frames, "focus", "mean")
    assert max(fusion.report.frames[2].gain) < 0.9
    assert fusion.image[:80].min() > 0.99 * white


def test_command_accepts_reference_and_reports_motion(tmp_path, command):
    for index, frame in enumerate(simulate_bracket()):
        cv2.imwrite(str(tmp_path / f"{index}.png"), transform_image(frame, (3 * index, 0)))
    arguments = ["fuse", "0.png", "1.png", "2.png", "--task", "exposure", "-o", "fused.png"]
    for reference in ("1.png", "2"):
        status, _, stderr = command(*arguments, "--overwrite", "--reference", reference)
        assert status == 0 and stderr.count("\n") == 1
        assert "moved 0.png, 2.png onto 1.png by" in stderr
    status, _, stderr = command(*arguments, "--overwrite", "--reference", "4")
    assert status == 2 and "1 to 3" in stderr


def test_stripes_that_defocus_inverts_are_not_another_scene():
    stack = simulate_stack("repetitive", 2010)  # its last frame resembles only the preceding one
    report = transfuse.fusion_of(stack.frames, stack.task, "mean").report
    assert all(frame.motion is None for frame in report.frames)
