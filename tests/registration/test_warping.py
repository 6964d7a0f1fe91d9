"""Geometric helpers."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from transfuse.registration.warping import (
    build_translation,
    find_largest_rectangle,
    fit_similarity,
    transform_points,
)


@given(st.integers(0, 1000))
def test_largest_rectangle_equals_exhaustive_search_in_convex_region(seed):
    rng = np.random.default_rng(seed)
    y, x = np.indices((9, 12)) - np.array([4, 6])[:, None, None]
    half_planes = [x * np.cos(a) + y * np.sin(a) < rng.uniform(0, 5) for a in rng.uniform(0, 7, 5)]
    mask = np.all(half_planes, axis=0)
    rows = [slice(top, bottom) for top in range(9) for bottom in range(top + 1, 10)]
    expected_area = max(mask[r].all(axis=0).sum() * (r.stop - r.start) for r in rows)
    rectangle = mask[find_largest_rectangle(mask)]
    assert rectangle.all() and rectangle.size == expected_area


def test_fit_similarity_ignores_points_of_zero_weight(rng):
    expected = build_translation((3, -2)) @ [[0.9, -0.2, 0], [0.2, 0.9, 0], [0, 0, 1]]
    sources = rng.uniform(0, 100, (6, 2))
    targets = transform_points(expected, sources)
    targets[0] += 50
    np.testing.assert_allclose(
        fit_similarity(sources, targets, np.arange(6.0)), expected, atol=1e-9
    )
