"""Random exposure brackets for training."""

import cv2
import numpy as np
from numpy import ndarray as Array
from numpy.random import Generator

from transfuse.datasets.synthetic.primitives import (
    apply_random_jpeg,
    blur_image,
    generate_blob_mask,
    generate_figure_mask,
    generate_glow,
    generate_random_field,
    generate_sky_mask,
    simulate_exposure,
    simulate_sensor,
)


def simulate_radiance(images: list[Array], rng: Generator) -> Array:
    """Return a scene's (S, S) linear light, from three grey images on 0..1. 1 is nearly its peak.

    One region is lit differently from the rest: a window, a wall, or a sky by day or by night.
    """
    shape = images[0].shape
    is_night = rng.random() < 0.3  # an even, dark sky above a lit town
    if is_night or rng.random() < 0.4:
        region = generate_sky_mask(shape, rng)
    else:
        region = generate_blob_mask(shape, rng.uniform(0.1, 0.92), rng)
    region = blur_image(region, 0.7)
    clouds = (images[1] - 0.5) * rng.choice([0, rng.uniform(0, 0.6) ** 2])
    plain = 0.6 + rng.uniform(0, 0.07) * generate_random_field(shape, 3, rng) + clouds
    content = 0.6 if is_night else (images[0], images[1], plain, plain)[rng.integers(4)]
    scene = images[0] + (content - images[0]) * region
    stops = region * rng.uniform(*((-8, -3) if is_night else rng.choice([(0, 5), (-7, 5)])))
    stops += generate_random_field(shape, 3, rng) * rng.uniform(0, 0.4 if is_night else 1) ** 2
    radiance = (scene.clip(0) + 0.03) ** rng.uniform(1.5, 3) * 2**stops
    return radiance / np.quantile(radiance[::4, ::4], 0.97)


def simulate_bracket(
    images: list[Array], frame_count: int, rng: Generator
) -> tuple[list[Array], list[Array]]:
    """Return uint8 frames over two to eleven stops, darkest first; and the same without noise, as
    float32 on 0..1."""
    radiance, shape = simulate_radiance(images, rng) * 2 ** rng.uniform(-3.5, 0.7), images[0].shape
    if rng.random() < 0.3:  # a sun or a lamp
        radiance = radiance + generate_glow(shape, rng) ** 2 * rng.uniform(0.1, 1)
    for _ in range(rng.choice([0, 0, 1, 6])):  # lit signs and windows
        mask = generate_figure_mask(shape, rng, rng.choice([27, 80]))
        sign = blur_image(mask, 0.6) * (images[2] + 0.2)
        radiance = radiance + sign * 2 ** rng.uniform(-3, 0.3)
    radiance = cv2.GaussianBlur(radiance.astype(np.float32), (3, 3), 0.4)
    gamma, shoulder = rng.uniform(1.8, 2.6), rng.uniform(0, 0.9)
    stops = np.linspace(0, rng.uniform(2, 8) + (frame_count > 4) * rng.uniform(0, 3), frame_count)
    # Short exposures are noisier, unless the camera brackets by its gain.
    noise = rng.uniform(0, 0.08) ** 2 * np.exp(rng.uniform(-2, 1.5) * (stops / stops[-1] - 0.6))
    clean = [simulate_exposure(radiance, stop, gamma=gamma, shoulder=shoulder) for stop in stops]
    frames = [simulate_sensor(x, deviation, rng) for x, deviation in zip(clean, noise, strict=True)]
    return apply_random_jpeg(frames, rng), clean
