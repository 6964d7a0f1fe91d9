"""The artifact metrics, on scenes whose values can be derived analytically."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from transfuse.metrics.artifacts import compute_dimming, compute_halo, compute_noise

SHAPE = (128, 256)  # the size of a thumbnail, so nothing is resampled
RAMP = np.broadcast_to(np.arange(256) // 4 + 60, SHAPE).astype(np.uint8)


def make_flat(level):
    return np.full(SHAPE, level, np.uint8)


def test_halo_is_rms_of_shading_that_no_source_has():
    assert compute_halo([make_flat(50), make_flat(200)], RAMP) == pytest.approx(RAMP.std())


@given(st.floats(0, 1), st.integers(-20, 20))
def test_halo_of_constant_mix_is_only_rounding(weight, offset):
    frames = [RAMP, RAMP[:, ::-1] // 2]
    fused = np.rint(weight * frames[0] + (1 - weight) * frames[1] + offset).astype(np.uint8)
    assert compute_halo(frames, fused) <= 0.5


def test_halo_counts_amplified_shading():
    assert compute_halo([RAMP, make_flat(9)], RAMP * 2) == pytest.approx(RAMP.std(), rel=1e-2)


def test_noise_is_proportional_to_added_noise(rng):
    noise, frames = rng.integers(-5, 6, SHAPE), [make_flat(100)] * 2
    values = [compute_noise(frames, (100 + gain * noise).astype(np.uint8)) for gain in (0, 1, 2)]
    assert values[0] == pytest.approx(0, abs=1e-4) and 2 < values[1] < 3
    assert values[2] == pytest.approx(2 * values[1], rel=1e-3)


def test_halo_and_noise_are_nan_without_smooth_region(rng):
    frames = [make_flat(100), rng.integers(0, 256, SHAPE, np.uint8)]
    assert math.isnan(compute_halo(frames, RAMP)) and math.isnan(compute_noise(frames, RAMP))


@pytest.mark.parametrize("level, expected", [(171, 0), (169, 100), (255, 0)])
def test_dimming_counts_darkening_by_over_30_levels(level, expected):
    assert compute_dimming(make_flat(50), make_flat(200), make_flat(level)) == expected


def test_dimming_ignores_hot_objects_and_dark_scenes():
    thermal, fused = make_flat(50), make_flat(200)
    thermal[60:70, 60:70], fused[60:70, 60:70] = 200, 100
    assert compute_dimming(thermal, make_flat(200), fused) == 0
    assert compute_dimming(make_flat(50), make_flat(200), fused) > 0
    assert math.isnan(compute_dimming(thermal, make_flat(100), fused))
