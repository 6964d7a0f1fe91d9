"""The focus measures, against literal transcriptions of their equations."""

from functools import partial

import cv2
import numpy as np
import torch

from transfuse.core import focus
from transfuse.core.guided_filter import apply_guided_filter


def test_smd2_and_spatial_frequency_equal_their_equations(rng):
    f, r = rng.random((3, 12, 13)), 2
    smd2, frequency = np.zeros((2, 6, 7))
    for c, x, y in np.ndindex(3, 6, 7):
        window = [
            (x + r + 1 + a, y + r + 1 + b) for a in range(-r, r + 1) for b in range(-r, r + 1)
        ]
        f_r = np.sqrt(sum((f[c, i, j] - f[c, i + 1, j]) ** 2 for i, j in window))
        f_c = np.sqrt(sum((f[c, i, j] - f[c, i, j + 1]) ** 2 for i, j in window))
        smd2[x, y] += np.sqrt(abs(f_r * f_c) / (2 * r + 1) ** 2)
        frequency[x, y] += (f_r**2 + f_c**2) / (2 * r + 1) ** 2
    features = torch.from_numpy(f)[None]
    np.testing.assert_allclose(focus.compute_smd2(features, r)[0, 0, 3:-2, 3:-2], smd2, rtol=1e-5)
    np.testing.assert_allclose(
        focus.compute_spatial_frequency(features, r)[0, 0, 3:-2, 3:-2], frequency, rtol=1e-5
    )


def test_edge_features_are_guided_minus_gaussian(rng):
    x = rng.random((30, 34), np.float32) * 0.2
    box_filter = partial(cv2.blur, ksize=(2 * focus.GUIDED_RADIUS + 1,) * 2)
    smooth = apply_guided_filter(x, x.copy(), box_filter, focus.GUIDED_EPSILON)
    expected = ((x - cv2.GaussianBlur(x, (11, 11), 0)) - (x - smooth))[5:-5, 5:-5]
    np.testing.assert_allclose(
        focus.extract_edge_features(torch.from_numpy(x)[None, None])[0, 0, 5:-5, 5:-5],
        expected,
        atol=1e-5,
    )


def test_smd2_of_constant_features_is_zero():
    assert not focus.compute_smd2(torch.ones(1, 4, 16, 16)).any()
