"""Grey-scale morphology: PyTorch against OpenCV, and what an opening separates."""

import torch
from hypothesis import given
from hypothesis import strategies as st

from transfuse.learned_pyramid import features, morphology, pyramid


@given(st.integers(1, 20), st.integers(1, 20), st.integers(0, 5), st.integers(0, 10**6))
def test_opening_is_the_same_in_opencv_and_never_above_the_image(height, width, radius, seed):
    x = torch.randn(2, 3, height, width, generator=torch.Generator().manual_seed(seed))
    opened = morphology.compute_opening(x, radius)
    with pyramid.enable_opencv():
        assert torch.equal(morphology.compute_opening(x, radius), opened)
    assert (opened <= x).all() and (morphology.compute_closing(x, radius) >= x).all()


def test_top_hat_holds_a_spot_and_nothing_of_a_step():
    step, spot = (torch.arange(32) >= 16).float().expand(32, 32), torch.zeros(32, 32)
    spot[4:7, 4:7] = 0.5
    assert torch.equal(step + spot - morphology.compute_opening(step + spot, 2), spot)


@given(st.integers(1, 20), st.integers(1, 20), st.integers(0, 5), st.integers(0, 10**6))
def test_reconstruction_lies_between_the_opening_and_the_image(height, width, steps, seed):
    x = torch.randn(2, height, width, generator=torch.Generator().manual_seed(seed))
    opened = morphology.compute_opening(x, 2)
    reconstructed = morphology.compute_reconstruction(opened, x, steps)
    assert (opened <= reconstructed).all() and (reconstructed <= x).all()


def test_terrain_holds_a_treetop_and_a_lone_tree_but_not_a_person():
    G = torch.full((40, 40), 0.1)
    G[20:] = G[14:20, 5:8] = G[12:16, 30:33] = 0.4  # the ground, a treetop, and a crown above it
    G[26:32, 20:22] = 0.6
    connected, ambient = features.compute_terrain(G)
    assert (G > connected)[12:16, 30:33].all() and not (G > connected)[:, :15].any()
    assert torch.equal(G > ambient, G == 0.6) and (G > connected)[G == 0.6].all()
