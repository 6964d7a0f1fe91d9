"""Choosing the field of view of a focus stack."""

import cv2
import numpy as np
import pytest

from transfuse.registration.view_selection import compute_sharpness_map, select_focus_view
from transfuse.registration.warping import build_translation

SIZE = (96, 128)


def simulate_sharpness(sharp_columns):
    texture = np.random.default_rng(0).random(SIZE, np.float32)
    luma = cv2.GaussianBlur(texture, (0, 0), 3)
    luma[:, sharp_columns] = texture[:, sharp_columns]
    return compute_sharpness_map(luma)


def build_zoom(scale):
    return np.vstack([cv2.getRotationMatrix2D((63.5, 47.5), 0, scale), [0, 0, 1]])


@pytest.mark.parametrize("sharp_index", [0, 1])
@pytest.mark.parametrize("shift", [-10, 10])
def test_shifted_frames_give_the_view_that_is_sharp_in_its_uncovered_band(sharp_index, shift):
    maps = [simulate_sharpness(np.s_[:] if i == sharp_index else np.s_[40:80]) for i in (0, 1)]
    transforms = [np.eye(3), build_translation((shift, 0))]
    assert select_focus_view(maps, transforms, SIZE) == sharp_index


@pytest.mark.parametrize(
    "scales, expected_index", [((1, 1.04, 1.08), 2), ((1, 0.96, 0.92), 0), ((1, 1.005, 1.01), 0)]
)
def test_focus_breathing_gives_the_narrowest_view_unless_negligible(scales, expected_index):
    maps = [simulate_sharpness(np.s_[:])] * 3
    assert select_focus_view(maps, list(map(build_zoom, scales)), SIZE) == expected_index


def test_wider_soft_band_is_preferred_to_a_blurred_band():
    first, second = np.ones((2, 16, 16), np.float32)
    first[:, :8], second[:, 8:] = 0.3, 0.6  # the sharpness that remains in each view's own band
    transform = np.array([[0.96, 0, -6], [0, 1, 0], [0, 0, 1]])  # bands of 6 and 11 pixels
    assert select_focus_view([first, second], [np.eye(3), transform], SIZE) == 1
