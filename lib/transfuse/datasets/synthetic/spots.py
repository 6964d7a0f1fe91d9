"""Random spots, which a multimodal fusion must retain in training."""

from itertools import product

import numpy as np
from numpy import ndarray as Array
from numpy.random import Generator

from transfuse.datasets.synthetic.primitives import blur_image, generate_random_field

CELL_SIZE = 48  # a scene is divided into squares of this many pixels, and each may get one spot


def get_cell_size(image_size: int) -> int:
    """Return the side of the squares that hold one spot each."""
    return min(CELL_SIZE, image_size)


def add_random_spots(frames: Array, rng: Generator) -> Array:
    """Return a copy of uint8 frames (K, S, S) with spots of random shape, size, sign and height."""
    side = get_cell_size(frames.shape[-1])
    perturbed, (y, x) = frames.astype(np.float32), np.indices((side, side), np.float32)
    for top, left in product(range(0, frames.shape[-1] - side + 1, side), repeat=2):
        radii = np.exp(rng.uniform(0.6, 2) + rng.uniform(-0.3, 0.3, 2))
        row, column = side / 2 + rng.uniform(-1, 1, 2) * max(0, side / 2 - radii.max() - 8)
        rotated = ((x - column) + 1j * (y - row)) * np.exp(1j * rng.uniform(0, np.pi))
        distance = np.hypot(rotated.real / radii[0], rotated.imag / radii[1])
        distance += generate_random_field(x.shape, 8, rng) * rng.uniform(0, 0.3)
        spot = blur_image((distance < 1).astype(np.float32), rng.uniform(0.5, 1.5))
        height = np.exp(rng.uniform(2.8, 4.1)) * (-1 if rng.random() < 0.15 else 1)
        cell = perturbed[:, top : top + side, left : left + side]
        if cell[:, int(row), int(column)].max() > 8:  # the empty background is too easy
            cell[rng.integers(len(frames))] += height * spot
    return np.rint(perturbed.clip(0, 255)).astype(np.uint8)
