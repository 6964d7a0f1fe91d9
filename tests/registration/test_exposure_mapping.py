"""Predicting one frame of a bracket from another."""

import numpy as np

from transfuse.registration.exposure_mapping import ExposureMapping

SIZE = (120, 1000)
RAMP = np.broadcast_to(np.geomspace(0.01, 8, SIZE[1])[:, None], (*SIZE, 3))
ALL_STATIC = np.ones(SIZE, bool)


def simulate_camera(radiance):
    """Return uint8 values from a response with a soft shoulder."""
    return np.rint(255 * np.tanh(radiance) ** (1 / 2.2)).astype(np.uint8)


def predict_target(mapping, source):
    return 255 * mapping.predict(source.astype(np.float32) / 255, (0, 0), SIZE)


def test_prediction_matches_the_target_where_the_source_is_well_exposed():
    source, target = (simulate_camera(RAMP * gain * (1, 0.8, 0.5)) for gain in (1, 0.25))
    predicted = predict_target(ExposureMapping.fit(source, target, ALL_STATIC), source)
    assert np.abs(predicted - target)[source.max(axis=2) < 200].max() < 3


def test_off_white_highlight_does_not_become_a_strong_colour():
    source, target = simulate_camera(RAMP), simulate_camera(RAMP / 8)
    off_white = np.full((4, 4, 3), (255, 254, 240))
    red, _, blue = predict_target(ExposureMapping.fit(source, target, ALL_STATIC), off_white)[0, 0]
    assert 0.9 < blue / red < 1


def test_gradient_has_no_step_where_the_source_clips():
    source, target = (np.rint(255 * (RAMP * g).clip(0, 1) ** 0.45).astype("u1") for g in (1, 0.125))
    predicted = predict_target(ExposureMapping.fit(source, target, ALL_STATIC), source)
    assert np.abs(np.diff(predicted, axis=1)).max() < 5


def test_saturated_colour_keeps_its_saturation_when_shadows_have_glare():
    radiance = RAMP.clip(0.02)
    radiance[:1] = 0.0001  # a few black pixels, which glare lifts in the brighter frame
    source, target = simulate_camera(radiance), simulate_camera(4 * radiance + 0.03)
    dark_red = np.full((4, 4, 3), (60, 5, 5))
    red, green, _ = predict_target(ExposureMapping.fit(source, target, ALL_STATIC), dark_red)[0, 0]
    assert green / red < 0.15


def test_clipped_region_is_filled_without_bands_and_identically_in_tiles():
    source = np.full((*SIZE, 3), 255, np.uint8)
    target = np.broadcast_to(np.linspace(60, 250, SIZE[1])[:, None], source.shape).astype(np.uint8)
    static_mask = ALL_STATIC.copy()
    static_mask[40:80, 200:800] = False
    mapping = ExposureMapping.fit(source, target, static_mask)
    predicted = predict_target(mapping, source)
    assert np.abs(np.diff(predicted, axis=1)).max() < 0.5
    assert np.abs(predicted - target)[~static_mask].max() < 5
    tile = 255 * mapping.predict(np.ones((20, 50, 3), np.float32), (50, 300), SIZE)
    np.testing.assert_allclose(tile, predicted[50:70, 300:350], atol=0.2)


def test_colour_that_changes_independently_of_the_tone_curves_is_predicted():
    source, target = (simulate_camera(RAMP * gain) for gain in (1, 0.5))
    source[40:], target[40:] = simulate_camera(RAMP[40:] / 4), simulate_camera(RAMP[40:] / 8)
    source[50:110, 300:500], target[50:110, 300:500] = (10, 110, 130), (10, 60, 120)
    static_mask = ALL_STATIC.copy()
    static_mask[70:90, 350:450] = False
    predicted = predict_target(ExposureMapping.fit(source, target, static_mask), source)
    np.testing.assert_allclose(predicted[80, 400], (10, 60, 120), atol=5)


def test_hidden_clipped_region_is_continued_from_its_outline():
    radiance = np.array(RAMP)
    radiance[:, 900:] = 7  # static highlights, far brighter than where clipping begins
    source, target = (
        np.rint(255 * (radiance * gain).clip(0, 1) ** 0.45).astype("u1") for gain in (1, 0.125)
    )
    static_mask = ALL_STATIC.copy()
    static_mask[:, 655:900] = False
    predicted = predict_target(ExposureMapping.fit(source, target, static_mask), source)
    outline = source[0, :, 0].argmax()
    assert (
        np.abs(predicted - target)[:, outline : outline + 10].max() < 35
    )  # the highlights are 140 higher
