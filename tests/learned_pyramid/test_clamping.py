"""The clamp that training can learn through."""

import pytest
import torch

from transfuse.learned_pyramid.clamping import clamp_result

LOWER, UPPER = torch.tensor(0.0), torch.tensor(1.0)


@pytest.mark.parametrize("seed", range(3))
def test_training_does_not_change_the_values(seed):
    F = 2 * torch.randn(100, generator=torch.Generator().manual_seed(seed))
    assert torch.equal(clamp_result(F, LOWER, UPPER, is_training=True), F.clamp(0, 1))


@pytest.mark.parametrize(
    "is_training, slope, expected",
    [(True, 1, [0, 1, 1]), (True, -1, [-1, -1, 0]), (False, 1, [0, 1, 0])],
)
def test_only_training_moves_values_back_between_the_bounds(is_training, slope, expected):
    F = torch.tensor([-0.5, 0.5, 1.5], requires_grad=True)
    (slope * clamp_result(F, LOWER, UPPER, is_training)).sum().backward()
    assert F.grad.tolist() == expected
