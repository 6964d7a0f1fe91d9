"""The default adds nothing that its sources lack, in scenes that it was not trained on."""

import cv2
import numpy as np
import pytest
from skimage import data as stock

import transfuse
from transfuse.datasets.synthetic.primitives import simulate_exposure, simulate_sensor
from transfuse.metrics import artifacts

ROWS, COLUMNS = np.indices((384, 512))
IS_SKY = ROWS < 200 - 70 * ((COLUMNS // 90) % 2)  # above a row of buildings
BRICK = stock.brick()[:384] / np.float32(255)


def simulate_cold_sky(sky_level, rng):
    """Return a thermal and a visible image of evenly warm buildings under a cold, bright sky."""
    thermal = cv2.GaussianBlur(np.where(IS_SKY, 0.05, 0.3).astype(np.float32), (0, 0), 1)
    return [simulate_sensor(x, 0.004, rng) for x in (thermal, np.where(IS_SKY, sky_level, BRICK))]


def compare_with_mertens(measure, frames):
    """Return the default's value of an artifact metric, divided by that of exposure fusion."""
    default, mertens = (
        transfuse.fuse(frames, "exposure", m, align=False) for m in (None, "mertens")
    )
    return measure(frames, default) / measure(frames, mertens)


@pytest.mark.parametrize("sky_level", [0.7, 1.0])
def test_bright_cold_sky_keeps_its_level_away_from_the_skyline(sky_level, rng):
    frames = simulate_cold_sky(sky_level, rng)
    sky = transfuse.fuse(frames, "infrared")[:100]
    assert abs(sky.mean() - 255 * sky_level) < 30  # what `compute_dimming` allows


@pytest.mark.parametrize("sky_level", [0.7, 1.0])
def test_bright_cold_sky_has_no_rim_along_the_skyline(sky_level, rng):
    frames = simulate_cold_sky(sky_level, rng)
    fused = transfuse.fuse(frames, "infrared")
    assert artifacts.compute_dimming(*frames, fused) <= 3
    assert artifacts.compute_halo(frames, fused) <= 1.5


@pytest.mark.parametrize("sky_level", [0.65, 0.95])
def test_treetops_do_not_look_hot_but_a_person_does(sky_level, rng):
    is_sky = ROWS < 200 - 60 * np.sin(COLUMNS / 14).clip(0) ** 2
    is_person = (abs(ROWS - 300) < 20) & (abs(COLUMNS - 250) < 6)
    thermal = cv2.GaussianBlur(np.where(is_sky, 0.08, 0.4) + 0.2 * is_person, (0, 0), 1)
    visible = np.where(is_sky, sky_level, 0.25 + 0.5 * BRICK)
    frames = [simulate_sensor(x.astype(np.float32), 0.004, rng) for x in (thermal, visible)]
    added = transfuse.fuse(frames, "infrared") - np.maximum(*frames).astype(np.float32)
    assert added[~is_sky & (ROWS < 180)].mean() < 8 and added[is_person].mean() > 25


def test_twigs_that_a_clipped_sky_hides_are_hardly_whiter_than_that_sky(rng):
    depth = ROWS - 200 + 60 * np.sin(COLUMNS / 14).clip(0) ** 2  # below the thermal skyline
    warmth = np.where(depth < 0, 0.02, 0.12 + 0.08 * np.exp(-depth.clip(0) / 25))
    pair = cv2.GaussianBlur(warmth, (0, 0), 1), np.where(depth < 15, 1.1, 0.25 + 0.5 * BRICK)
    frames = [simulate_sensor(x.astype(np.float32), 0.004, rng) for x in pair]
    fused = transfuse.fuse(frames, "infrared")
    assert fused[abs(depth - 7) < 5].mean() - fused[abs(depth + 9) < 6].mean() < 6


@pytest.mark.parametrize("frame_count", [3, 13])
def test_night_sky_has_no_more_halo_than_with_mertens(frame_count, rng):
    radiance = np.where(IS_SKY, 0.002, BRICK**2.2).astype(np.float32)
    stops = np.linspace(-1, 7, frame_count)
    frames = [simulate_sensor(simulate_exposure(radiance, stop), 0.003, rng) for stop in stops]
    assert compare_with_mertens(artifacts.compute_halo, frames) <= 1.15


@pytest.mark.parametrize("noise_by_stop", [{0: 0.003, 3: 0.015}, {0: 0.01, 3: 0.003}])
def test_wall_has_no_more_noise_than_with_mertens(noise_by_stop, rng):
    radiance = np.where(IS_SKY, 0.03, BRICK**2.2).astype(np.float32)
    frames = [
        simulate_sensor(simulate_exposure(radiance, s), n, rng) for s, n in noise_by_stop.items()
    ]
    assert compare_with_mertens(artifacts.compute_noise, frames) <= 1.15


@pytest.mark.parametrize(
    "tissue_level, radius, blur",
    [(110, 14, 4), (70, 30, 6), (140, 7, 3)],
)
def test_pet_lesion_has_no_dark_rim_and_is_not_clipped(tissue_level, radius, blur, rng):
    distance, body = np.hypot(ROWS - 170, COLUMNS - 240), np.hypot(ROWS - 192, COLUMNS - 256) < 170
    ct = (body * rng.normal(tissue_level, 1.5, body.shape)).round().astype(np.uint8)
    pet = cv2.GaussianBlur(12.0 * body + 225 * (distance < radius), (0, 0), blur).astype(np.uint8)
    fused = transfuse.fuse([pet, ct], "medical").astype(np.float32)
    assert cv2.GaussianBlur(ct - fused, (0, 0), 2)[distance < 100].max() <= 3
    assert fused.max() < 255


def test_cold_core_of_a_lesion_is_hardly_darker_than_the_ct(rng):
    distance, body = np.hypot(ROWS - 170, COLUMNS - 240), np.hypot(ROWS - 192, COLUMNS - 256) < 170
    ct = (body * rng.normal(100, 1.5, body.shape)).round().astype(np.uint8)
    uptake = 12.0 * body + 200 * ((distance > 8) & (distance < 22))
    pet = cv2.GaussianBlur(uptake, (0, 0), 3).astype(np.uint8)
    fused = transfuse.fuse([pet, ct], "medical").astype(np.float32)
    assert cv2.GaussianBlur(ct - fused, (0, 0), 2)[distance < 100].max() <= 5
