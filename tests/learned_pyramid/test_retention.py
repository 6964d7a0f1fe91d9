"""The default keeps what each task is for, in scenes that it was not trained on."""

import cv2
import numpy as np
import pytest

import transfuse
from study import hard_scenes, samples
from transfuse.datasets.synthetic.primitives import blur_image, simulate_sensor
from transfuse.evaluation import compute_luma_uint8
from transfuse.metrics import planted, purpose

KNOWN_LIMIT = pytest.mark.xfail(strict=True, reason="see Limits in docs/learned_pyramid.md")


@pytest.mark.parametrize(
    "glare, zoom", [(False, 1), (True, 1), (False, 5), pytest.param(True, 5, marks=KNOWN_LIMIT)]
)
def test_faint_figure_stands_out_more_than_in_the_thermal_image(glare, zoom):
    frames, figure = hard_scenes.simulate_faint_figure(glare=glare)
    surroundings = cv2.dilate(figure.astype(np.uint8), np.ones((17, 17))).astype(bool) & ~figure
    large = [cv2.resize(x, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC) for x in frames]
    fused = transfuse.fuse(large, "infrared")
    fused = cv2.resize(fused, figure.shape[::-1], interpolation=cv2.INTER_AREA)
    before, after = (x[figure].mean() - x[surroundings].mean() for x in (frames[0], fused))
    assert after > before > 15


def test_warm_person_in_dark_clothes_is_brighter_than_snow(rng):
    person, nearby = np.zeros((2, 384, 512), bool)
    person[280:320, 245:256] = nearby[272:328, 237:264] = True
    pair = 0.5 + 0.3 * person, np.where(person, 0.1, 0.92)
    frames = [simulate_sensor(blur_image(x.astype(np.float32), 0.8), 0.004, rng) for x in pair]
    fused = transfuse.fuse(frames, "infrared")
    assert fused[person].mean() - fused[nearby & ~person].mean() > 30  # as in `heat_lost`


@pytest.mark.parametrize("task", ["infrared", "medical"])
def test_spot_in_either_source_reaches_the_result(task):
    pair = [compute_luma_uint8(x) for x in samples.load_pair(task)]
    gains = planted.measure_spot_gains(lambda f: transfuse.fuse(f, task), pair, (6, 3), seed=1)
    assert all(min(side) > 0.25 and np.median(side) > 0.75 for side in gains)


def test_sun_keeps_its_outline_and_its_glow():
    frames, glow = hard_scenes.simulate_sunset()
    fused = transfuse.fuse(frames, "exposure")
    assert purpose.burnt(frames, fused) <= 4 and purpose.colour_lost(frames, fused) <= 0.9
    assert np.ptp(fused[glow], axis=1).mean() > 0.7 * np.ptp(frames[0][glow], axis=1).mean()
    assert fused[200:].mean() > 0.7 * frames[2][200:].mean()  # and the land is not left dark


@pytest.mark.parametrize("task", ["infrared", "medical"])
def test_spot_of_radius_2_reaches_the_result(task):
    pair = [compute_luma_uint8(x) for x in samples.load_pair(task)]
    gains = planted.measure_spot_gains(lambda f: transfuse.fuse(f, task), pair, (2, 2), seed=1)
    assert all(np.quantile(side, 0.25) > 0.5 and np.median(side) > 0.7 for side in gains)


@pytest.mark.parametrize("shape", [(512, 512), (1700, 1700)])
def test_wire_one_pixel_wide_is_kept_on_any_row(shape):
    rng, sharp, rows = np.random.default_rng(0), np.full(shape, 140.0), np.arange(30, 480, 41)
    sharp[rows] -= 15
    frames = [x + rng.normal(size=shape) for x in (sharp, cv2.GaussianBlur(sharp, (0, 0), 2))]
    fused = transfuse.fuse([x.round().astype(np.uint8) for x in frames], "focus", align=False)
    assert (140 - fused[rows].mean(axis=1)).min() > 14


def test_thin_leg_is_unbroken():
    frames, leg = hard_scenes.simulate_thin_leg()
    fused = transfuse.fuse(frames, "focus")
    segment = np.nonzero(leg)[1] // 30
    sharp, blurred, result = (np.bincount(segment, x[leg]) for x in (*frames, fused))
    kept = (blurred - result) / (blurred - sharp)  # of its faint contrast, segment by segment
    assert kept.min() > 1 / 3 and kept.mean() > 0.7


@pytest.mark.parametrize("align", [False, True])
def test_drifting_background_stays_smooth(align):
    frames, background = hard_scenes.simulate_drifting_background()
    fused = transfuse.fuse(frames, "focus", align=align)
    assert purpose.false_edges(frames, fused) <= 0.5 and purpose.detail_lost(frames, fused) <= 1
    assert purpose.compute_gradient_magnitude(fused)[background].max() < 1
