"""Random focus stacks for training, with their ground truth."""

from itertools import cycle

import numpy as np
from numpy import ndarray as Array
from numpy.random import Generator

from transfuse.datasets.synthetic.primitives import (
    apply_random_jpeg,
    blur_image,
    generate_blob_mask,
    generate_line_mask,
    generate_random_field,
    render_layers,
    simulate_sensor,
)

MAX_BLUR_RADIUS = 30


def simulate_layers(
    images: list[Array], count: int, is_occluding: bool, rng: Generator
) -> tuple[list[Array], list[Array]]:
    """Return `count` layers from back to front, and a mask for each but the first.

    Unless `is_occluding`, they are parts of one surface that recedes.
    """
    shape = images[0].shape
    masks = []
    for _ in range(count - 1):
        mask = generate_blob_mask(shape, rng.uniform(0.03, 1.2 / count + 0.1), rng)
        has_legs = is_occluding and rng.random() < 0.5
        masks.append(np.maximum(mask, generate_line_mask(shape, rng)) if has_legs else mask)
    if rng.random() < 0.15:  # fins or a fence: defocus can swap their dark and bright stripes
        angle, (y, x) = rng.uniform(0, np.pi), np.indices(shape, np.float32)
        phase = (x * np.cos(angle) + y * np.sin(angle)) / rng.uniform(2, 9)
        stripes = np.sin(phase + generate_random_field(shape, 2, rng)) > 0
        images = [blur_image(images[0] * 0.3 + 0.5 * stripes, 0.6), *images[1:]]
    layers = [images[i % len(images)] if is_occluding else images[0] for i in range(count)]
    # Some layers are nearly blank, and some are clipped: there the blurred frame has more contrast.
    gains = rng.choice(
        [1, 1, rng.uniform(0.05, 1), rng.uniform(1, 4)], count if is_occluding else 1
    )
    layers = [((x - x.mean()) * g + x.mean()).clip(0, 1) for x, g in zip(layers, cycle(gains))]
    if is_occluding and rng.random() < 0.3:  # a background that is never in focus, or a plain one
        layers[0] = blur_image(layers[0], rng.uniform(4, 10))
        layers[0] += rng.choice([0, 0.9, 1]) * (rng.uniform(0.05, 0.9) - layers[0])
    return [layer.astype(np.float32) for layer in layers], masks


def simulate_focus_stack(
    images: list[Array], frame_count: int, rng: Generator
) -> tuple[list[Array], Array]:
    """Return uint8 frames, each focused on one layer, and the (S, S) index of the sharpest frame.

    `images` are three grey images, (S, S) float32 on 0..1.
    """
    shape, layer_count = images[0].shape, max(frame_count, int(rng.integers(2, 4)))
    is_occluding = rng.random() < 0.75
    layers, masks = simulate_layers(images, layer_count, is_occluding, rng)
    depths = np.cumsum(rng.uniform(0.5, 1.5, layer_count)) * np.exp(rng.uniform(0, 2.5))
    focal_planes = rng.choice(depths, frame_count, replace=False) + rng.normal(0, 0.25, frame_count)
    radii = np.abs(depths - focal_planes[:, None]).clip(0, MAX_BLUR_RADIUS)  # (frame, layer)
    sharpest_by_layer = radii.argmin(axis=0)
    sharpest = np.full(shape, sharpest_by_layer[0])
    for mask, index in zip(masks, sharpest_by_layer[1:], strict=True):
        sharpest[mask > 0] = index
    soft_masks = [blur_image(mask, 0.6) for mask in masks]
    spread, noise = is_occluding and rng.random() < 0.8, rng.uniform(0, 0.12) ** 2
    shake, lens_blur = rng.choice([0, 0, 0, 1, 2, 4]), rng.choice([0, rng.uniform(0.4, 2.5)])
    flicker, frames = rng.choice([0.005, 0.015, 0.05]), []
    for frame_radii in radii:
        frame = render_layers(layers, soft_masks, frame_radii, spread=spread)
        frame = np.roll(frame, rng.integers(-shake, shake + 1, 2), (0, 1))
        light = 1 + flicker * (rng.normal() + generate_random_field(shape, 3, rng) / 2)
        frames.append(simulate_sensor(blur_image(frame, lens_blur) * light, noise, rng))
    return apply_random_jpeg(frames, rng), sharpest
