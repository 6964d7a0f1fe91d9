import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from transfuse.core.transforms import (
    apply_bezier,
    apply_blur,
    apply_destructions,
    apply_gamma,
    destroy_subregions,
    sample_parameters,
)


def create_generator(seed):
    return torch.Generator().manual_seed(seed)


def apply_reference_bezier(x, p2, p3, flip):
    t = np.linspace(0, 1, 100_001)[:, None]
    p1, p4 = np.zeros(2), np.ones(2)
    curve = (1 - t) ** 3 * p1 + 3 * (1 - t) ** 2 * t * p2 + 3 * (1 - t) * t**2 * p3 + t**3 * p4
    y = np.interp(x, curve[:, 0], curve[:, 1])
    return 1 - y if flip else y


def apply_reference_blur(x):
    result, (rows, columns) = np.empty_like(x), np.indices(x.shape)
    for i, j in np.ndindex(x.shape):
        g = np.exp(-((rows - i) ** 2 + (columns - j) ** 2) / (2 * 3**2))
        g *= (abs(rows - i) <= 9) & (abs(columns - j) <= 9)
        result[i, j] = (g * x).sum() / g.sum()
    return result


@given(st.integers(0, 10**6))
def test_algorithm_1_matches_reference_implementation(seed):
    x = torch.rand(1, 12, 12, generator=create_generator(seed), dtype=torch.float64) * 0.9 + 0.05
    random_parameters = sample_parameters(1, 1, generator=create_generator(seed))[:, 0].double()
    r, expected = random_parameters[0].numpy(), x[0].numpy()
    if r[2] < 0.6:
        expected = apply_reference_bezier(expected, r[5:7], r[7:9], r[9] < 0.5)
    if r[3] < 0.5:
        expected = expected ** (0.3 if r[10] < 0.5 else 3)
    if r[4] < 0.7:
        expected = apply_reference_blur(expected)
    np.testing.assert_allclose(
        apply_destructions(x, random_parameters, (0.6, 0.5, 0.7))[0], expected, atol=2e-3
    )


def test_destructions_match_closed_form_values():
    half, flags = torch.full((2, 1, 1), 0.5), torch.tensor([True, False])
    cubic = torch.tensor([[1 / 3, 0], [2 / 3, 0]]).expand(2, 2, 2)
    assert apply_bezier(half, cubic, flags).flatten().tolist() == pytest.approx(
        [0.875, 0.125], abs=1e-4
    )
    assert apply_gamma(half, flags).flatten().tolist() == pytest.approx([0.5**0.3, 0.125])
    torch.testing.assert_close(apply_blur(torch.ones(1, 16, 16)), torch.ones(1, 16, 16))


@given(st.integers(0, 10**6), st.integers(0, 5), st.integers(1, 24))
def test_destruction_is_confined_to_subregions_and_independent_of_batch(seed, regions, size):
    images, random_parameters = (
        torch.rand(3, 1, 24, 30, generator=create_generator(seed)),
        sample_parameters(3, regions, generator=create_generator(seed)),
    )
    original = images.clone()
    destroyed, mask = destroy_subregions(images, random_parameters, size=size)
    assert torch.equal(images, original) and torch.equal(destroyed[~mask], images[~mask])
    assert min(regions, 1) * size**2 <= mask[0].sum() <= regions * size**2
    assert destroyed.min() >= 0 and destroyed.max() <= 1 + 1e-6
    torch.testing.assert_close(
        destroy_subregions(images[1:2], random_parameters[1:2], size=size)[0],
        destroyed[1:2],
        atol=1e-3,
        rtol=0,
    )


def test_bernoulli_trials_are_independent():
    x = torch.rand(1, 8, 8, generator=create_generator(0)).expand(4000, -1, -1)
    after = apply_destructions(
        x, sample_parameters(4000, 1, generator=create_generator(1))[:, 0], (0.6, 0.6, 0.6)
    )
    assert (after == x).flatten(1).all(1).float().mean() == pytest.approx(0.4**3, abs=0.012)


def test_subregion_larger_than_image_raises():
    with pytest.raises(ValueError, match="do not fit"):
        destroy_subregions(
            torch.zeros(1, 1, 8, 8), sample_parameters(1, generator=create_generator(0))
        )
