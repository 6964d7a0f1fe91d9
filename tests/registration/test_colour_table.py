"""Fitting and interpolating a 3D table of colour offsets."""

import numpy as np

from transfuse.registration.colour_table import NODE_COUNT, fit_colour_table, sample_colour_table


def test_identity_table_returns_the_colours(rng):
    nodes = np.linspace(0, 1, NODE_COUNT, dtype=np.float32)
    table = np.stack(np.meshgrid(nodes, nodes, nodes, indexing="ij"), axis=-1)
    colours = rng.random((20, 30, 3), np.float32)
    colours[0, :2] = (0, 0, 0), (1, 1, 1)
    np.testing.assert_allclose(sample_colour_table(table, colours), colours, atol=0.002)


def test_offset_applies_to_sampled_colours_only():
    colours, offsets = np.tile([0.2, 0.5, 0.7], (5000, 1)), np.tile([0.1, 0, -0.2], (5000, 1))
    table = fit_colour_table(colours, offsets, np.ones(5000))
    sampled, unseen = sample_colour_table(table, np.float32([[colours[0], (0.7, 0.5, 0.2)]]))[0]
    np.testing.assert_allclose(sampled, offsets[0], atol=0.005)
    assert not unseen.any()
