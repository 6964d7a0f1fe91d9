"""Objects that stay displaced between the frames of a focus stack."""

import numpy as np
import pytest
import tifffile
from skimage.metrics import peak_signal_noise_ratio as compute_psnr

import transfuse
from study import samples
from transfuse.datasets.synthetic.primitives import apply_defocus, render_layers, simulate_sensor
from transfuse.registration.focus_conflicts import detect_conflicts

SCENE = samples.convert_to_unit(samples.load_sample("exposure", "truth"))
SIZE = SCENE.shape[:2]
ALL_VALID = np.ones(SIZE, bool)


def simulate_leaf_frame(row, radii, rng):
    """A thin green ellipse at `row` before the scene. `radii` is the defocus of scene and leaf."""
    mask = samples.create_ellipse_mask(SIZE, (250, row), (90, 7))
    leaf = np.full_like(SCENE, (0.2, 0.8, 0.1))
    return simulate_sensor(render_layers([SCENE, leaf], [mask], radii), 0.002, rng)


@pytest.mark.parametrize("radius", [0, 2, 5])
def test_defocus_alone_is_not_a_conflict(radius, rng):
    sharp, blurred = (simulate_sensor(apply_defocus(SCENE, r), 0.005, rng) for r in (0, radius))
    assert not detect_conflicts(sharp, blurred, ALL_VALID).any()


def test_displaced_frame_is_replaced_mainly_if_it_is_less_sharp(rng):
    sharp = simulate_sensor(SCENE, 0.002, rng)
    blurred = np.roll(simulate_sensor(apply_defocus(SCENE, 3), 0.002, rng), 8, axis=1)
    blurred_fraction = detect_conflicts(sharp, blurred, ALL_VALID).mean()
    sharp_fraction = detect_conflicts(blurred, sharp, ALL_VALID).mean()
    assert blurred_fraction > 5 * sharp_fraction


@pytest.mark.filterwarnings("ignore::transfuse.base.errors.InputWarning")
@pytest.mark.parametrize("convert", [lambda x: x, lambda x: x[..., 1] * np.uint16(257)])
def test_moving_leaf_appears_once_unless_deghost_is_false(convert, rng):
    poses = (200, [1.5, 0]), (218, [0, 1.5]), (200, [0, 0])
    *frames, expected = (convert(simulate_leaf_frame(*pose, rng)) for pose in poses)
    trajectory = np.s_[190:230, 160:340]
    deghosted, ghosted = (
        transfuse.fusion_of(frames, "focus", "laplacian", flow=True, deghost=deghost)
        for deghost in (None, False)
    )
    assert (deghosted.report.ghost_reference, ghosted.report.ghost_reference) == (0, None)
    assert compute_psnr(expected[trajectory], deghosted.image[trajectory]) > 28
    assert compute_psnr(expected[trajectory], ghosted.image[trajectory]) < 22


@pytest.mark.filterwarnings("ignore::transfuse.base.errors.InputWarning")
@pytest.mark.parametrize("options", [{"flow": False}, {"flow": None}, {"align": False}])
def test_explicit_deghost_needs_no_flow(options, rng):
    poses = (200, [1.5, 0]), (218, [0, 1.5]), (200, [0, 0])
    *frames, expected = (simulate_leaf_frame(*pose, rng) for pose in poses)
    trajectory = np.s_[190:230, 160:340]
    deghosted, default = (
        transfuse.fuse(frames, "focus", "laplacian", deghost=deghost, **options)
        for deghost in (True, None)
    )
    assert compute_psnr(expected[trajectory], deghosted[trajectory]) > 28
    assert compute_psnr(expected[trajectory], default[trajectory]) < 22


@pytest.mark.parametrize("align", [True, False])
def test_channels_share_their_replacements(tmp_path, align, rng):
    """The leaf is absent from the second channel, which must be replaced in the same region."""
    leaf = [simulate_leaf_frame(*pose, rng)[..., 1] for pose in ((200, [1.5, 0]), (218, [0, 1.5]))]
    still = [simulate_sensor(apply_defocus(SCENE[..., 0], r), 0.002, rng) for r in (1.5, 0)]
    planes = np.stack([leaf, still], axis=1)
    tifffile.imwrite(tmp_path / "stack.tif", planes, imagej=True, metadata={"axes": "ZCYX"})
    options = {"align": align, "flow": False, "deghost": True}
    fusion = transfuse.fusion_of(tmp_path / "stack.tif", "focus", "mean", **options)
    first, second = fusion.stack, *fusion.other_channels
    assert first.report.frames[1].ghosts == second.report.frames[1].ghosts > 0
    outline = np.s_[192:196, 230:270]
    np.testing.assert_array_equal(second.pixels(1)[outline], still[0][outline])
