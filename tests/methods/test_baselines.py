"""The classical methods in strips, against their whole-image forms."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import transfuse
from study import samples
from transfuse.core.guided_filter import apply_guided_filter
from transfuse.image.tiles import compute_by_strips, split_into_tiles
from transfuse.methods import baselines, mertens
from transfuse.methods.smoothing import apply_guided_filter_by_strips, box_filter


@given(st.integers(1, 900), st.integers(1, 900))
def test_tile_cores_partition_image_and_cross_fade_weights_sum_to_one(height, width):
    cores, fades = np.zeros((2, height, width))
    for tile in split_into_tiles((height, width), 128, 24, 16):
        cores[tile.core] += 1
        fades[tile.outer] += tile.compute_blend_weights((height, width), 16)
    assert (cores == 1).all() and np.allclose(fades, 1)


@given(st.integers(1, 60), st.integers(1, 4), st.integers(1, 200))
def test_compute_by_strips_matches_whole_image(height, radius, pixels):
    x = np.random.default_rng(0).random((height, 9), np.float32)
    actual = compute_by_strips(lambda rows: box_filter(x[rows], radius), x.shape, radius, pixels)
    np.testing.assert_allclose(actual, box_filter(x, radius), atol=1e-6)


def test_guided_filter_matches_per_window_linear_regression(rng):
    p, guide = rng.random((2, 5, 5), np.float32)
    lines = []
    for i, j in np.ndindex(3, 3):  # the windows that hold the middle pixel
        x, y = guide[i : i + 3, j : j + 3].ravel(), p[i : i + 3, j : j + 3].ravel()
        a = np.cov(x, y, bias=True)[0, 1] / (x.var() + 0.1)
        lines.append(a * (guide[2, 2] - x.mean()) + y.mean())
    filtered = apply_guided_filter(p, guide, partial(box_filter, radius=1), 0.1)
    assert filtered[2, 2] == pytest.approx(np.mean(lines), abs=1e-6)


def test_guided_filter_by_strips_matches_whole_image(rng):
    p, guide = rng.random((2, 1400, 1200), np.float32)
    expected = apply_guided_filter(p, guide, partial(box_filter, radius=9), 0.01)
    assert np.abs(apply_guided_filter_by_strips(p, guide, 9, 0.01) - expected).max() < 1e-5


@pytest.mark.parametrize("method", ["gff", "mgff", "mertens"])
def test_large_image_code_path_matches_whole_image(method, monkeypatch):
    frames = [np.tile(x[:, 100:160], (3, 1, 1)) for x in samples.load_pair("exposure")]
    expected = transfuse.fuse(frames, "exposure", method, align=False)
    monkeypatch.setattr(baselines, "STRIP_PIXELS", 1)
    monkeypatch.setattr(mertens, "PER_CHANNEL_THRESHOLD", 1)
    actual = transfuse.fuse(frames, "exposure", method, align=False)
    assert np.abs(actual.astype(int) - expected).max() <= 1 and (actual != expected).mean() < 1e-3
