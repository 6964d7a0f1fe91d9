"""Intensity ranges: those estimated from the data, and those that users fix."""

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

import transfuse
from study import samples
from transfuse import InputError
from transfuse.evaluation import compute_luma_uint8
from transfuse.image import ranges
from transfuse.io.sources import create_array_source, open_sources

RAMP = np.linspace(0, 1, 40 * 50).reshape(40, 50)
PERSON, BESIDE_PERSON = np.s_[60:90, 30:38], np.s_[60:90, 42:50]
ENCODINGS = {
    "celsius": lambda celsius: celsius.astype(np.float32),
    "kelvin": lambda celsius: celsius + 273.15,
    "decikelvin": lambda celsius: np.rint((celsius + 273.15) * 10).astype(np.uint16),
    "counts": lambda celsius: np.rint((celsius + 273.15) * 80).astype(np.uint16),
}


def normalize_frames(frames, task):
    """Return the frames on 0..1, as a method sees them."""
    sources = [create_array_source(x, "") if isinstance(x, np.ndarray) else x for x in frames]
    loaded = [(source.load(), source) for source in sources]
    scales = ranges.compute_scales(loaded, task)
    return [scale.to_unit(x) for scale, (x, _) in zip(scales, loaded, strict=True)]


def load_infrared_pair():
    """Return the grey sample pair, with the thermal image stretched over 0..255."""
    thermal, visible = (compute_luma_uint8(x)[::2, ::2] for x in samples.load_pair("infrared"))
    return np.rint((thermal - thermal.min()) / np.ptp(thermal) * 255).astype(np.uint8), visible


def create_ct_and_mr():
    t1, proton_density = samples.load_pair("medical")
    ct = (proton_density.astype(np.int16) * 8 - 1000).astype(np.int16)
    ct[:10, :10] = -3024
    return ct, t1 * np.uint16(3)


def create_room(noise=0.1, gradient=0):
    """Return a 20 °C room, in °C, with a person at 33 °C."""
    celsius = np.random.default_rng(0).normal(20, noise, (120, 160))
    celsius += np.linspace(-gradient, gradient, 160)
    celsius[PERSON] = 33
    return celsius


def compute_mean_error(image, expected):
    return np.abs(compute_luma_uint8(image) - compute_luma_uint8(expected).astype(float)).mean()


@pytest.mark.parametrize("method", ["learned-pyramid", "mean"])
@pytest.mark.parametrize(
    "encode", [lambda x: x * np.uint16(5) + 29000, lambda x: x / 20 + 290, lambda x: x / 15 + 18]
)
def test_raw_thermal_values_fuse_like_their_8_bit_image(encode, method):
    thermal, visible = load_infrared_pair()
    counts = encode(thermal)
    counts[5, 5] = 0  # a dead pixel
    fused = transfuse.fuse([counts, visible], "infrared", method)
    assert fused.dtype == counts.dtype
    assert compute_mean_error(fused, transfuse.fuse([thermal, visible], "infrared", method)) < 4


def test_ct_in_hounsfield_units_and_mr_are_both_visible():
    ct, mr = create_ct_and_mr()
    fused = transfuse.fuse([ct, mr], "medical", "mean")
    assert fused.dtype == np.uint16 and fused[:10, :10].max() < 8000 and fused.max() > 45000
    for source in (ct.clip(-1000), mr):
        assert np.corrcoef(source.ravel(), fused.ravel())[0, 1] > 0.9


@pytest.mark.parametrize(
    "white, dtype",
    [(65535, np.uint16), (4095, np.uint16), (1, np.float32), (255, float), (9, float)],
)
def test_bracket_keeps_relative_brightness(white, dtype, pair):
    luma = compute_luma_uint8(pair[0]) / 255
    frames = [(luma * white * gain).astype(dtype) for gain in (0.1, 1)]
    fused = transfuse.fuse(frames, "exposure", "mean")
    np.testing.assert_allclose(fused, np.mean(frames, 0), atol=white * 2e-4)


@pytest.mark.parametrize("task", ["infrared", "focus"])
@pytest.mark.parametrize("whites", [(1, 1), (255, 255), (1, 255), (None, 1), (255, None)])
def test_floats_to_1_or_255_fuse_like_uint8(whites, task, pair):
    frames = [x / 255 * white if white else x for x, white in zip(pair, whites, strict=True)]
    expected = transfuse.fuse(pair, task, "mean")
    assert compute_mean_error(transfuse.fuse(frames, task, "mean"), expected) < 1


@pytest.mark.parametrize("value_ranges", [None, [(0, 1), (0, 1)]])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_value_error_names_the_image(value, value_ranges):
    frames = np.ones((2, 8, 8))
    frames[1, 2, 3] = value
    with pytest.raises(InputError, match="image 2: 1 values are NaN or infinite"):
        transfuse.fuse(frames, "medical", "mean", value_ranges=value_ranges)


@given(st.floats(-40, 400), st.floats(3, 1000))
def test_temperatures_of_any_span_fill_the_range(minimum, span):
    [normalized] = normalize_frames([RAMP * span + minimum], "infrared")
    np.testing.assert_allclose(normalized, RAMP, atol=1e-5)


@pytest.mark.parametrize("task", ["infrared", "focus"])
@pytest.mark.parametrize("dtype, min_span, max_span", [("f4", 0.05, 400), ("u2", 2000, 65000)])
def test_scale_is_continuous_in_the_span(task, dtype, min_span, max_span):
    spans = np.geomspace(min_span, max_span, 600)
    images = [normalize_frames([(RAMP * span).astype(dtype)], task)[0] for span in spans]
    assert np.abs(np.diff(images, axis=0)).max() < 0.05
    assert min(image.max() for image in images) > 0.49


@pytest.mark.parametrize("dtype", ["i2", "u2", "i4", "f4"])
def test_whole_degrees_are_stretched(dtype):
    assert np.ptp(normalize_frames([np.rint(RAMP * 70 + 20).astype(dtype)], "infrared")[0]) > 0.75


def test_tiny_values_are_stretched():
    np.testing.assert_allclose(normalize_frames([RAMP * 1e-7], "infrared")[0], RAMP, atol=1e-5)


@pytest.mark.parametrize("task, min_contrast", [("infrared", 0.66), ("medical", 0.45)])
def test_outlier_is_white_and_is_compressed_without_a_jump(task, min_contrast):
    def measure_scene_contrast(value):
        counts = RAMP * 1000 + 20_000
        counts[20, 20] = value
        [normalized] = normalize_frames([counts], task)
        assert normalized[20, 20] == pytest.approx(1)
        return np.ptp(normalized[:, 30:])

    contrasts = [measure_scene_contrast(value) for value in np.linspace(21_000, 27_000, 400)]
    assert np.abs(np.diff(contrasts)).max() < 0.05 and contrasts[-1] > min_contrast


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("height, width", [(1, 1), (2, 2), (1, 50), (12, 12), (30, 50)])
def test_hotter_object_is_never_fainter(encoding, height, width):
    def measure_contrast(temperature):
        celsius = create_room()
        celsius[5:55, 90:155] += 15
        celsius[10 : 10 + height, 100 : 100 + width] = temperature
        [normalized] = normalize_frames([ENCODINGS[encoding](celsius)], "infrared")
        return normalized[10, 100] - normalized[45:55, 90:155].mean()

    contrasts = [measure_contrast(value) for value in np.geomspace(36, 540, 40)]
    assert np.diff(contrasts).min() > -0.005 and contrasts[-1] > 0.3


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("noise, gradient", [(0, 0), (0.03, 1), (0.1, 0), (0.3, 0), (0.1, 6)])
@pytest.mark.parametrize("side, temperature", [(2, 500), (5, 150), (30, 80), (30, 300)])
def test_hot_object_leaves_half_of_a_persons_contrast(encoding, noise, gradient, side, temperature):
    def measure_contrast(celsius):
        [normalized] = normalize_frames([ENCODINGS[encoding](celsius)], "infrared")
        return normalized[PERSON].mean() - normalized[BESIDE_PERSON].mean()

    celsius = create_room(noise, gradient)
    undisturbed_contrast = measure_contrast(celsius)
    celsius[10 : 10 + side, 100 : 100 + side] = temperature
    assert measure_contrast(celsius) > 0.5 * undisturbed_contrast > 0.25


@given(st.floats(1e-3, 0.75))
def test_scale_with_a_knee_is_increasing_and_invertible(knee):
    scale, values = ranges.Scale(np.dtype(float), 10, 200, knee=knee), np.linspace(10, 200, 500)
    levels = scale.to_unit(values)
    assert (np.diff(levels) > 0).all() and (levels[0], levels[-1]) == pytest.approx(
        (0, 1), abs=1e-6
    )
    np.testing.assert_allclose(scale.from_unit(levels), values, rtol=1e-4)


@given(st.lists(st.floats(1e-9, 1e3), min_size=2, max_size=5))
def test_float_stack_shares_one_scale(gains):
    images = normalize_frames([RAMP * gain for gain in gains], "exposure")
    slopes = [image.max() / gain for image, gain in zip(images, gains, strict=True)]
    np.testing.assert_allclose(slopes, slopes[0], rtol=1e-5)


@pytest.mark.parametrize(
    "dtype, no_data",
    [("u2", 0), ("i2", -32768), ("f4", -9999), ("f4", np.nan), ("f4", -3.4028235e38)],
)
def test_no_data_values_are_missing_and_do_not_affect_the_scale(tmp_path, dtype, no_data):
    counts = (RAMP * 2000 + 29000).astype(dtype)
    counts[:, :10] = no_data
    tifffile.imwrite(tmp_path / "a.tif", counts, extratags=[(42113, "s", 0, str(no_data))])
    masked = np.ma.masked_array(counts, np.indices(counts.shape)[1] < 10)
    for source in open_sources([tmp_path / "a.tif", masked]):
        np.testing.assert_array_equal(source.present(), ~masked.mask)
        [normalized] = normalize_frames([source], "infrared")
        np.testing.assert_allclose(normalized[:, 10:], RAMP[:, 10:], atol=0.01)


@pytest.mark.parametrize("dtype", ["u1", "u2", "i2", "f4", "f8"])
def test_value_ranges_are_in_each_sources_units(dtype):
    thermal, visible = np.rint(RAMP * 100).astype(dtype), np.rint(RAMP * 255).astype(np.uint8)
    fusion = transfuse.fusion_of(
        [thermal, visible], "infrared", "mean", value_ranges=[(10, 40), None]
    )
    expected = (np.interp(thermal, (10, 40), (0, 1)) + visible / 255) / 2
    assert fusion.image.dtype == thermal.dtype
    np.testing.assert_allclose(fusion.stack.scale.to_unit(fusion.image), expected, atol=1 / 255)


def test_one_value_range_serves_a_stack_and_keeps_its_units():
    frames = [np.rint(RAMP * white).astype(np.uint16) for white in (1000, 2000, 3000)]
    fused = transfuse.fuse(frames, "focus", "mean", align=False, value_ranges=[(-500, 2500)])
    np.testing.assert_allclose(fused, np.mean(np.minimum(frames, 2500), axis=0), atol=0.51)


def test_value_range_outside_the_dtype_is_refused():
    with pytest.raises(InputError, match="image 1 is uint16"):
        transfuse.fuse(np.ones((2, 8, 8), np.uint16), "focus", "mean", value_ranges=[(-50, -10)])


@pytest.mark.parametrize("encode", [lambda x: x * np.uint16(8) + 29000, lambda x: x / 3 + 20.1])
def test_score_scales_raw_values_as_fuse_does(encode):
    thermal, visible = load_infrared_pair()

    def compute_scores(thermal):
        results = transfuse.fuse([thermal, visible], "infrared", "max"), visible, thermal
        return [transfuse.score([thermal, visible], f, "psnr")["psnr"] for f in results]

    assert compute_scores(encode(thermal)) == pytest.approx(compute_scores(thermal), abs=0.05)


def test_score_keeps_a_12_bit_bracket_on_one_scale(pair):
    luma = compute_luma_uint8(pair[0])
    bracket = [luma // 4, np.rint(luma / luma.max() * 255).astype(np.uint8)]
    *sources, fused = (x * np.uint16(16) for x in (*bracket, bracket[1] // 2))
    expected = transfuse.score(bracket, bracket[1] // 2, "psnr")
    assert transfuse.score(sources, fused, "psnr", task="exposure") == expected
