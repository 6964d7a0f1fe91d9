"""The task metrics, on scenes whose values can be derived analytically."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from transfuse import InputError
from transfuse.metrics import planted, purpose


def make_flat(level, shape=(200, 200)):
    return np.full(shape, level, np.uint8)


def make_square(level, background=50, offset=90, side=12):
    image = make_flat(background)
    image[offset : offset + side, offset : offset + side] = level
    return image


def fuse_mean(frames):
    return np.mean(frames, axis=0).round().astype(np.uint8)


@pytest.mark.parametrize(
    "fuse, expected_gains",
    [
        (fuse_mean, (0.5, 0.5)),
        (lambda pair: pair[0], (1, 0)),
        (lambda pair: np.maximum(*pair), (0, 1)),
    ],
)
def test_spot_gain_equals_source_weight(fuse, expected_gains):
    gains = planted.measure_spot_gains(
        fuse, [make_flat(40, (300, 300)), make_flat(100, (300, 300))], (4, 9), seed=0
    )
    assert np.array(gains) == pytest.approx(np.repeat(expected_gains, 6).reshape(2, 6), abs=0.01)


def test_spots_avoid_black_backgrounds_white_sources_and_tiny_images():
    foreground = make_square(100, background=0, offset=70, side=40)
    [(y, x)] = planted.sample_spot_positions([foreground, foreground], seed=0)
    assert 78 <= y <= 102 and 78 <= x <= 102
    white, grey = planted.measure_spot_gains(
        fuse_mean, [make_flat(250), make_flat(100)], (4, 4), seed=0
    )
    assert not white and grey
    assert planted.sample_spot_positions([make_flat(100, (60, 400))] * 2, seed=0) == []


@pytest.mark.parametrize(
    "thermal_level, fused_level, lost",
    [(90, 75, False), (90, 65, True), (250, 110, False), (250, 75, True)],
)
def test_heat_lost_requires_half_the_contrast_or_30_levels(thermal_level, fused_level, lost):
    assert purpose.heat_lost(make_square(thermal_level), make_square(fused_level)) == [lost]


def test_heat_lost_ignores_small_cold_and_border_objects():
    for thermal in (make_square(120, side=2), make_square(0), make_square(200, offset=2)):
        assert purpose.heat_lost(thermal, make_flat(50)) == []


def test_burnt_ignores_pixels_clipped_in_every_frame():
    white = make_square(255, side=20)  # 400 of 40,000 pixels
    assert purpose.burnt([white, make_square(200, side=20)], white) == 100
    assert purpose.burnt([white, make_square(240, side=20)], white) == 0


def test_colour_and_detail_are_lost_below_half():
    red, grey = make_flat((200, 100, 100), (50, 50, 3)), make_flat(100, (50, 50, 3))
    assert purpose.colour_lost([red, grey], fuse_mean([red, red, grey])) == 0
    assert purpose.colour_lost([red, grey], fuse_mean([red, grey, grey])) == 100
    assert purpose.colour_lost([red, grey], grey[..., 0]) == 100
    assert math.isnan(purpose.colour_lost([grey, grey], grey))
    frames = [make_square(200), make_flat(50)]
    assert purpose.detail_lost(frames, make_square(130)) == 0
    assert purpose.detail_lost(frames, make_square(120)) == 100


def test_a_seam_between_two_flat_frames_is_a_false_edge():
    seam = np.hstack([make_flat(100, (200, 100)), make_flat(110, (200, 100))])
    # Blurred, the step's slope is about 2 exp(-x² / 8), which exceeds 0.3 in 8 columns of 200.
    assert purpose.false_edges([make_flat(100), make_flat(110)], seam) == pytest.approx(400)
    assert purpose.false_edges([make_flat(100), seam], seam) == 0


def test_flicker_brightens_every_other_frame():
    assert [x[0, 0] for x in planted.add_flicker([make_flat(100)] * 3 + [make_flat(250)])] == [
        100, 105, 100, 255,
    ]  # fmt: skip


@pytest.mark.parametrize("shape", [(96, 160), (96, 160, 3)])
def test_ghost_db_is_low_for_mean_and_maximal_for_single_frame(rng, shape):
    frames = [rng.integers(256, size=shape, dtype=np.uint8)] * 3
    assert planted.ghost_db(lambda x: x[1], frames, seed=0) == pytest.approx(58.13, abs=0.01)
    assert planted.ghost_db(fuse_mean, frames, seed=0) < 20
    with pytest.raises(InputError, match="no room"):
        planted.ghost_db(fuse_mean, frames * 20, seed=0)


@given(st.integers(0, 1000))
def test_identical_result_scores_zero(seed):
    blocks = np.random.default_rng(seed).integers(256, size=(8, 8, 3), dtype=np.uint8)
    frame = blocks.repeat(8, 0).repeat(8, 1)
    for measure in (purpose.burnt, purpose.colour_lost, purpose.detail_lost, purpose.false_edges):
        assert measure([frame, frame], frame) == 0
