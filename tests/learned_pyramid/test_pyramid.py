"""Gaussian and Laplacian pyramids, in OpenCV and as matrix products."""

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from transfuse.learned_pyramid import pyramid


def create_noise(*shape):
    return torch.rand(*shape, generator=torch.Generator().manual_seed(sum(shape)))


@given(st.integers(1, 70), st.integers(1, 70), st.integers(0, 4), st.data())
def test_upsampled_rows_equal_those_of_the_whole_image(height, width, levels, data):
    small = pyramid.build_gaussian_pyramid(create_noise(height, width), levels)[-1]
    top = data.draw(st.integers(0, height - 1))
    rows = slice(top, data.draw(st.integers(top + 1, height)))
    expected = pyramid.upsample_levels(small, (height, width), levels).numpy()
    actual = pyramid.upsample_rows(small.numpy(), (height, width), levels, rows)
    np.testing.assert_allclose(actual, expected[rows], atol=1e-6)


@given(st.integers(1, 40), st.integers(1, 40))
def test_matrix_products_equal_opencv_and_collapse_to_the_image(height, width):
    x = create_noise(2, height, width)
    bands = pyramid.build_pyramids(x, 3)[1]
    with pyramid.enable_opencv():
        torch.testing.assert_close(bands, pyramid.build_pyramids(x, 3)[1])
    torch.testing.assert_close(pyramid.collapse_pyramid(bands), x)


@given(st.integers(1, 30), st.integers(1, 30), st.integers(0, 7))
def test_weights_that_sum_to_one_reconstruct_the_base(height, width, octaves):
    base, weights = create_noise(2, height, width)
    parts = [pyramid.weight_base(base, w, octaves) for w in (weights, 1 - weights)]
    torch.testing.assert_close(sum(parts), base)


def test_octaves_reduce_the_shading_of_an_even_base():
    base, weights = torch.full((12, 16), 0.8), create_noise(12, 16)
    plain, split = (pyramid.weight_base(base, weights, octaves) for octaves in (0, 4))
    assert split.std() < plain.std() / 4
