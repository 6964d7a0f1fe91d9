"""Properties of every method."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.metrics import peak_signal_noise_ratio as psnr

import transfuse
from study import samples
from transfuse.datasets.synthetic.primitives import (
    apply_defocus,
    simulate_exposure,
    simulate_sensor,
)
from transfuse.evaluation import compute_luma_uint8
from transfuse.methods import METHODS

parametrize_methods = pytest.mark.parametrize(
    "method", [name for name, method in METHODS.items() if "focus" in method.tasks]
)


def compute_max_difference(a, b):
    return np.abs(a.astype(float) - b).max()


@parametrize_methods
@pytest.mark.parametrize("shape", [(1, 1), (1, 9, 3), (7, 2), (33, 67, 3)])
def test_output_keeps_shape_and_weights_sum_to_one(method, shape, rng):
    frames = rng.integers(0, 256, (2, *shape), np.uint8)
    fusion = transfuse.fusion_of(list(frames), "focus", method)
    assert (fusion.image.shape, fusion.image.dtype) == (shape, np.uint8)
    np.testing.assert_allclose(fusion.weight(0) + fusion.weight(1), np.ones(shape[:2]), atol=1e-5)


@parametrize_methods
@pytest.mark.parametrize("dtype, maximum", [(np.uint16, 65535), (np.float32, 1), (np.float64, 255)])
def test_high_bit_depth_frames_keep_precision_and_match_uint8_result(
    method, dtype, maximum, pair, rng
):
    frames = [
        ((x + rng.uniform(0, 0.3, x.shape)).clip(0, 255) / 255 * maximum).astype(dtype)
        for x in pair
    ]
    before = [x.copy() for x in frames]
    fused = transfuse.fuse(frames, "focus", method)
    assert fused.dtype == dtype and len(np.unique(fused)) > 2000
    assert psnr(transfuse.fuse(pair, "focus", method) / 255, fused / maximum, data_range=1) > 35
    np.testing.assert_array_equal(frames, before)


@parametrize_methods
def test_stack_larger_than_frame_cache_matches_pair(method, pair):
    fused = transfuse.fuse(pair * 3, "focus", method)
    assert psnr(transfuse.fuse(pair, "focus", method), fused) > 30


@pytest.mark.parametrize(
    "method", [m for m in METHODS if "medical" in METHODS[m].tasks and m != "overlay"]
)
def test_grey_with_colour_keeps_colour_in_either_order(method):
    scan, other = samples.load_pair("medical")
    pet = samples.simulate_false_colour(other)
    fused, swapped = (transfuse.fuse(p, "medical", method) for p in ([scan, pet], [pet, scan]))
    assert np.abs(fused.astype(int) - swapped).mean() < 0.05
    hue = [(x[..., 0].astype(float) - x[..., 2]).ravel() for x in (fused, pet)]
    assert np.corrcoef(*hue)[0, 1] > 0.85
    # The default uses a false-colour scan's luma only where it is the brighter.
    grey = (
        np.maximum(compute_luma_uint8(pet), scan)
        if method == "learned-pyramid"
        else compute_luma_uint8(pet)
    )
    expected = transfuse.fuse([scan, grey], "medical", method)
    if method == "learned-pyramid":  # and is bounded by the sum of the two scans
        expected = np.minimum(expected, scan.astype(int) + compute_luma_uint8(pet))
    assert compute_max_difference(compute_luma_uint8(fused), expected) <= 3


@given(st.integers(1, 300), st.integers(1, 300), st.integers(2, 6), st.booleans())
def test_mertens_matches_opencv(height, width, count, colour):
    scene = (
        samples.convert_to_unit(samples.load_sample("exposure", "truth"))[:height, :width] ** 2.2
    )
    rng = np.random.default_rng(0)
    frames = [
        simulate_sensor(simulate_exposure(scene, stops), 0.01, rng)
        for stops in np.linspace(-2, 1, count)
    ]
    colour = colour and all((f[..., 0] != f[..., 2]).any() for f in frames)
    frames = frames if colour else list(map(compute_luma_uint8, frames))
    expected = cv2.createMergeMertens(1, int(colour), 1).process(frames).clip(0, 1) * 255
    actual = transfuse.fuse(frames, "exposure", "mertens", align=False)
    assert compute_max_difference(actual, expected.reshape(actual.shape)) < 0.6


def test_baselines_on_constant_images():
    a, b = np.full((40, 40), 50, np.uint8), np.full((40, 40), 150, np.uint8)
    expected = {
        "mean": 100,
        "max": 150,
        "l1": 125,
        "laplacian": 100,
        "dwt": 100,
        "gff": 100,
        "mgff": 100,
    }
    assert {
        m: np.unique(transfuse.fuse([a, b], "infrared", m)).item() for m in expected
    } == expected


@pytest.mark.parametrize("method", ["laplacian", "dwt", "gff", "edge", "sesf", "learned-pyramid"])
def test_selective_methods_exceed_mean_psnr_by_3_db(method):
    frames, truth = samples.load_pair("focus"), samples.load_sample("focus", "truth")
    scores = [psnr(truth, transfuse.fuse(frames, "focus", m)) for m in (method, "mean")]
    assert scores[0] > scores[1] + 3


@pytest.mark.parametrize("method", ["learned-pyramid", "edge"])
def test_nine_frame_stack_recovers_depth_map(method, rng):
    truth = samples.convert_to_unit(compute_luma_uint8(samples.load_sample("infrared", "truth")))[
        200:360, :540
    ]
    depth = np.arange(540) // 60
    blurred = np.stack([apply_defocus(truth, 1.5 * d) for d in range(9)])
    frames = [
        simulate_sensor(blurred[abs(depth - k), :, np.arange(540)].T, 0.002, rng) for k in range(9)
    ]
    fusion = transfuse.fusion_of(frames, "focus", method)
    assert (fusion.decision() == depth).mean() > 0.9
    assert psnr(truth, fusion.image / np.float32(255), data_range=1) > 40
