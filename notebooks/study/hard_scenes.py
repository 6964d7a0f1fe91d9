"""Simulated scenes in which a fusion can score well and still lose the content of interest.

Each function returns uint8 frames of `SIZE`, and a boolean (H, W) mask of the region to evaluate.
"""

import cv2
import numpy as np
from numpy import ndarray as Array
from skimage import data as stock

from study.samples import convert_to_unit, create_ellipse_mask
from transfuse.datasets.synthetic.primitives import (
    apply_defocus,
    blur_image,
    generate_random_field,
    render_layers,
    simulate_exposure,
    simulate_sensor,
)

Scene = tuple[list[Array], Array]
SIZE = (256, 384)


def simulate_faint_figure(seed: int = 0, *, warmth: float = 22, glare: bool = False) -> Scene:
    """Simulate a (thermal, visible) pair of a person on gravel at night. The mask is the person.

    The person is `warmth` grey levels above the thermal background. If `glare`, a light saturates
    the visible image at the same position.
    """
    rng, mask = np.random.default_rng(seed), create_ellipse_mask(SIZE, (200, 98), (5, 6))
    for start, end, width in (
        ((200, 110), (200, 132), 13),
        ((197, 132), (190, 164), 5),
        ((203, 132), (211, 163), 5),
    ):
        cv2.line(mask, start, end, [1], width)
    thermal = 0.35 + 0.02 * generate_random_field(SIZE, 4, rng) + blur_image(mask, 1) * warmth / 255
    visible = convert_to_unit(stock.gravel())[: SIZE[0], : SIZE[1]] * 0.55
    if glare:
        visible = visible + 1.4 * blur_image(create_ellipse_mask(SIZE, (205, 130), (55, 55)), 22)
    return [simulate_sensor(thermal, 0.004, rng), simulate_sensor(visible, 0.01, rng)], mask > 0


def simulate_sunset(seed: int = 0) -> Scene:
    """Simulate three RGB exposures of a low sun over dark land. The mask is the sun's glow."""
    rng, (y, x) = np.random.default_rng(seed), np.indices(SIZE, np.float32)
    distance = np.hypot(x - 120, y - 110)
    glow = (1 / (1 + (distance / 22) ** 2))[..., None] * np.float32([1.5, 0.8, 0.15])
    sky = glow + (distance < 7)[..., None] * np.float32(5) + np.float32([0.05, 0.07, 0.11])
    land = convert_to_unit(stock.grass())[: SIZE[0], : SIZE[1], None] ** 2.2 * np.float32(
        [0.03, 0.04, 0.02]
    )
    horizon = blur_image(
        (y > 160 + 8 * generate_random_field((1, SIZE[1]), 9, rng)).astype(np.float32), 0.7
    )
    radiance = sky + (land - sky) * horizon[..., None]
    frames = [
        simulate_sensor(simulate_exposure(radiance, stops), 0.003, rng) for stops in (0, 2, 4)
    ]
    return frames, (distance > 12) & (distance < 35)


def simulate_thin_leg(seed: int = 0) -> Scene:
    """Simulate a focus pair of a textured background behind a 3-pixel line, which is the mask."""
    rng, mask = np.random.default_rng(seed), np.zeros(SIZE, np.float32)
    cv2.polylines(mask, [np.int32([(0, 200), (130, 60), (260, 110), (350, 230)])], False, [1], 2)
    background = convert_to_unit(stock.grass())[: SIZE[0], : SIZE[1]] * 0.6 + 0.35
    layers = [background, np.full(SIZE, 0.42, np.float32)]
    frames = [render_layers(layers, [blur_image(mask, 0.5)], radii) for radii in ((7, 0), (0, 7))]
    return [simulate_sensor(frame, 0.004, rng) for frame in frames], mask > 0


def simulate_drifting_background(seed: int = 0) -> Scene:
    """Simulate three RGB focus frames of two subjects. The mask is the textureless background,
    whose illumination and tint vary between frames."""
    rng, cat = np.random.default_rng(seed), convert_to_unit(stock.chelsea())[: SIZE[0], : SIZE[1]]
    subjects = [blur_image(create_ellipse_mask(SIZE, (x, 128), (45, 60)), 0.6) for x in (110, 280)]
    frames = []
    for radii in ((0, 0, 6), (0, 3, 3), (0, 6, 0)):
        light = 1 + 0.05 * (rng.normal(size=3) + generate_random_field(SIZE, 3, rng)[..., None])
        background = (np.float32([0.8, 0.65, 0.4]) * light).astype(np.float32)
        frames.append(
            simulate_sensor(render_layers([background, cat, cat], subjects, radii), 0.004, rng)
        )
    return frames, apply_defocus(sum(subjects), 14) < 1e-3
