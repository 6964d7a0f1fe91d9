import io
import json
import math
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import pywt
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import transfuse
from transfuse import InputError
from transfuse.evaluation import compute_luma_uint8
from transfuse.metrics import METRICS, bind_metrics_to_pair, compute_metrics, features, phase
from transfuse.metrics.gradients import compute_haar_bands

CASES = Path(__file__).parents[1] / "data" / "metric_cases"
REFERENCE = pd.read_csv(CASES / "reference.csv").pivot(
    index="case", columns="metric", values="value"
)


def get_case_files(case):
    return [CASES / f"{case}_{role}.png" for role in ("a", "b", "fused")]


def load_case(case):
    return [np.array(Image.open(path)) for path in get_case_files(case)]


@pytest.mark.filterwarnings("ignore:scd is undefined")
@pytest.mark.parametrize("case", REFERENCE.index)
def test_all_metrics_match_matlab_reference(case):
    *sources, fused = get_case_files(case)
    scores = transfuse.score(sources, fused)
    assert set(scores) == set(REFERENCE.columns) and len(scores) == 25
    for name, expected in REFERENCE.loc[case].items():
        tolerance = (
            1e-3 if (case, name) == ("scan_black", "q_cb") else 1e-6
        )  # round-off over round-off
        assert scores[name] == pytest.approx(expected, rel=tolerance, abs=0, nan_ok=True), name


def test_strip_size_and_cached_source_analysis_do_not_change_scores(monkeypatch):
    a, b, f = load_case("exposure_gamma")
    expected, metrics = compute_metrics(a, b, f)[0], bind_metrics_to_pair(a, b)
    monkeypatch.setattr(
        "transfuse.metrics.common.split_into_strips",
        lambda h, *_: [slice(0, h // 3), slice(h // 3, h)],
    )
    compute_metrics(a, b, a, metrics=metrics)
    assert compute_metrics(a, b, f, metrics=metrics)[0] == pytest.approx(expected, rel=1e-7)


def test_large_image_path_matches_float64_scores(monkeypatch):
    images = load_case("exposure_gamma")
    expected = compute_metrics(*images)[0]
    monkeypatch.setattr(phase, "MAX_FLOAT64_PIXELS", 0)
    assert compute_metrics(*images)[0] == pytest.approx(expected, rel=1e-5)


def test_peak_memory_per_pixel_is_bounded(rng):
    """At this rate 24 megapixels take under 3 GB."""
    images = rng.integers(0, 256, (3, 1200, 1680), np.uint8)
    tracemalloc.start()
    compute_metrics(*images, ["q_mi", "q_p", "q_cv", "q_cb"])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak / images[0].size < 118


def test_luma_matches_pillow(rng):
    rgb = rng.integers(0, 256, (200, 200, 3), np.uint8)
    np.testing.assert_array_equal(compute_luma_uint8(rgb), Image.fromarray(rgb).convert("L"))


@pytest.mark.parametrize(
    "convert_dtype", [lambda x: x * np.uint16(257), lambda x: x / 255, np.float32, np.int64]
)
def test_scores_do_not_depend_on_dtype(convert_dtype, pair):
    images = [*pair, pair[0] // 2 + pair[1] // 2]
    *sources, fused = map(convert_dtype, images)
    assert transfuse.score(sources, fused) == transfuse.score(images[:2], images[2])


@given(st.integers(1, 50), st.integers(1, 50), st.sampled_from([0, 7, None]))
def test_each_metric_returns_finite_value_or_reason(height, width, constant):
    images = np.random.default_rng(0).integers(0, 256, (3, height, width))
    values, reasons = compute_metrics(*(images if constant is None else images * 0 + constant))
    assert all(math.isfinite(value) != (name in reasons) for name, value in values.items())
    assert all(
        "at least" in reasons[n] for n, m in METRICS.items() if m.smallest > min(height, width)
    )


def test_undefined_metric_warns_and_invalid_input_raises(rng):
    a, b = rng.integers(0, 256, (2, 20, 20), np.uint8)
    with pytest.warns(RuntimeWarning, match="mef_ssim is undefined: it needs at least 44"):
        assert math.isnan(transfuse.score([a, b], a, metrics=["mef_ssim"])["mef_ssim"])
    with pytest.raises(InputError, match="unknown metric 'qabf'"):
        transfuse.score([a, b], a, metrics=["qabf"])
    with pytest.raises(InputError, match="two sources"):
        transfuse.score([a, b, a], a)
    with pytest.raises(InputError, match="20x20.*20x10"):
        transfuse.score([a, b], a[:10])


def test_only_q_cv_and_n_abf_are_lower_is_better():
    assert {name for name, m in METRICS.items() if not m.higher_is_better} == {"q_cv", "n_abf"}


def test_score_command_prints_valid_json(command):
    a, b, fused = get_case_files("fused_is_a")
    status, out, err = command("score", a, b, "--fused", fused, "--json")
    scores = json.loads(out, parse_constant=pytest.fail)
    assert status == 0 and scores["scd"] is None and "scd is undefined" in err
    assert scores["q_abf"] == pytest.approx(REFERENCE.loc["fused_is_a", "q_abf"])


def test_score_command_reports_every_fused_file(command):
    a, b, fused = get_case_files("focus_mean")
    arguments = "score", a, b, "--fused", fused, "--fused", a, "-m", "q_abf"
    expected = {str(path): transfuse.score([a, b], path, "q_abf") for path in (fused, a)}
    assert json.loads(command(*arguments, "--json")[1]) == expected
    header, row = command(*arguments)[1].splitlines()
    assert header.split() == list(expected)
    assert row.split()[1:3] == [f"{scores['q_abf']:.5g}" for scores in expected.values()]


def test_score_command_reports_every_fused_directory(command, tmp_path):
    a, b, fused = get_case_files("focus_mean")
    for directory, path in {"a": a, "b": b, "first": fused, "=second": a}.items():
        (tmp_path / directory).mkdir()
        (tmp_path / directory / "scene.png").write_bytes(path.read_bytes())
    out = command("score", "a", "b", "--fused", "first", "--fused", "=second", "-m", "q_abf")[1]
    table = pd.read_csv(io.StringIO(out), index_col=["fused", "scene"])["q_abf"]
    assert table["first", "scene"] == pytest.approx(REFERENCE.loc["focus_mean", "q_abf"])
    assert table["'=second", "scene"] == pytest.approx(transfuse.score([a, b], a, "q_abf")["q_abf"])
    status, _, error = command("score", "a", "b", "--fused", "first", "--fused", a)
    assert status == 2 and "mixes directories" in error


@pytest.mark.parametrize("case", REFERENCE.index)
def test_single_precision_q_p_matches_matlab_reference(case):
    a, b, f = load_case(case)
    q_p = bind_metrics_to_pair(a, b, single_precision=True)["q_p"](a, b, f)
    assert q_p == pytest.approx(REFERENCE.loc[case, "q_p"], rel=1e-5)


@given(st.integers(1, 70), st.integers(1, 70))
def test_meyer_transform_matches_pywavelets(height, width):
    image = np.random.default_rng(0).random((height, width))
    filters = features.make_meyer_filters()
    wavelet = pywt.Wavelet(filter_bank=(*filters, *filters[:, ::-1]))
    expected = np.vstack(pywt.dwt(image, wavelet, mode="symmetric", axis=0))
    np.testing.assert_allclose(features.transform_columns(image), expected, atol=1e-12)


@given(st.integers(2, 30), st.integers(2, 30))
def test_haar_bands_match_pywavelets(height, width):
    image = np.random.default_rng(0).integers(0, 256, (height, width), np.uint8)
    approximation, details = compute_haar_bands(image)
    expected, expected_details = pywt.dwt2(image[: height // 2 * 2, : width // 2 * 2], "haar")
    np.testing.assert_allclose([approximation, *details], [expected, *expected_details], atol=1e-12)


@given(st.integers(0, 1000))
def test_monotone_coupling_matches_dense_joint_distribution(seed):
    counts = np.random.default_rng(seed).integers(0, 3, (2, 9)) + np.eye(9)[seed % 9]  # with ties
    p, q = counts / counts.sum(axis=1, keepdims=True)
    joint_cdf = np.minimum.outer(np.cumsum([0, *p]), np.cumsum([0, *q]))
    joint, bins = np.diff(np.diff(joint_cdf, axis=0), axis=1), np.arange(9)
    masses, _, covariance = features.compute_monotone_coupling(*np.float32([p, q])[..., None])
    np.testing.assert_allclose(np.sort(masses[:, 0]), np.sort(joint.ravel())[-17:], atol=1e-6)
    assert covariance[0] == pytest.approx(bins @ joint @ bins - (bins @ p) * (bins @ q), abs=1e-4)


@pytest.mark.parametrize(
    "convert", [Image.fromarray, lambda x: torch.from_numpy(x).permute(2, 0, 1) / 255]
)
def test_score_accepts_pil_images_and_tensors(convert, pair):
    images = [*pair, pair[0] // 2 + pair[1] // 2]
    *sources, fused = map(convert, images)
    assert transfuse.score(sources, fused, "mi") == transfuse.score(images[:2], images[2], "mi")
