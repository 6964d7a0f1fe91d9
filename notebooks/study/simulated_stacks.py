"""Simulated focus stacks and brackets with known motion, of kinds that mislead registration."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
from numpy import ndarray as Array
from numpy.random import Generator
from skimage import data

from transfuse.datasets.synthetic.primitives import (
    apply_defocus,
    blur_image,
    generate_random_field,
    render_layers,
    simulate_exposure,
)
from transfuse.registration.warping import build_translation, warp_image

MARGIN = 32  # pixels rendered beyond the frame, so that a moved frame shows real content
CANVAS_SIZE = (256 + 2 * MARGIN, 384 + 2 * MARGIN)
PHOTOGRAPHS = ("astronaut", "camera", "chelsea", "coffee", "grass", "gravel", "rocket")


@dataclass
class Scene:
    """Noise-free, motionless float32 views of `CANVAS_SIZE` on 0..1."""

    task: str
    views: list[Array]
    noise: float  # the sensor's standard deviation, on 0..1


@dataclass
class SimulatedStack:
    task: str
    frames: list[Array]  # (256, 384) uint8
    transforms: list[Array]  # 3x3, from the first frame to each


def sample_photograph(rng: Generator) -> Array:
    """Return a random grey crop of a scikit-image photograph, `CANVAS_SIZE` float32 on 0..1."""
    image = getattr(data, rng.choice(PHOTOGRAPHS))()
    image = np.atleast_3d(image).mean(axis=2, dtype=np.float32) / 255
    zoom = max(np.divide(CANVAS_SIZE, image.shape)) * rng.uniform(1.01, 1.5)
    image = cv2.resize(image, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
    top, left = rng.integers(0, np.subtract(image.shape, CANVAS_SIZE))
    return image[top : top + CANVAS_SIZE[0], left : left + CANVAS_SIZE[1]]


def sweep_focus(image: Array, frame_count: int, radius_step: float, rng: Generator) -> list[Array]:
    """Focus through a tilted, uneven surface; the blur grows by `radius_step` pixels per frame."""
    y, x = np.indices(CANVAS_SIZE) / np.reshape(CANVAS_SIZE, (2, 1, 1))
    angle = rng.uniform(0, 2 * np.pi)
    depth = x * np.cos(angle) + y * np.sin(angle)
    depth += generate_random_field(CANVAS_SIZE, 3, rng) * rng.uniform(0, 0.2)
    depth = np.rint((depth - depth.min()) / np.ptp(depth) * (frame_count - 1)).astype(int)
    gamma = rng.choice([1, 2.2])  # a lens blurs linear light
    blurred = np.stack([apply_defocus(image**gamma, n * radius_step) for n in range(frame_count)])
    blurred = (blurred.clip(0) ** (1 / gamma)).astype(np.float32)
    return [np.take_along_axis(blurred, abs(depth - n)[None], 0)[0] for n in range(frame_count)]


def bracket_exposure(image: Array, rng: Generator) -> list[Array]:
    """Expose `image` 3 to 5 times, 1 to 2.5 stops apart."""
    count, step = rng.integers(3, 6), rng.uniform(1, 2.5)
    return [simulate_exposure(image**2.2, (n - (count - 1) / 2) * step) for n in range(count)]


def photograph_scene(image: Array, noise: float, rng: Generator) -> Scene:
    """Return a bracket or a short focus stack of `image`, at random."""
    if rng.random() < 0.5:
        return Scene("exposure", bracket_exposure(image, rng), noise)
    return Scene("focus", sweep_focus(image, rng.integers(2, 8), rng.uniform(1, 3), rng), noise)


def simulate_sparse_scene(rng: Generator) -> Scene:
    """A fluorescence z-stack of 3 to 40 round cells, each visible in a few planes."""
    plane_count, cell_count = rng.integers(8, 17), round(3 * 13 ** rng.random())
    sigma, axial_sigma, spread = rng.uniform(1.5, 4), rng.uniform(0.7, 2.5), rng.uniform(0, 1.2)
    x, y, z = (rng.random((cell_count, 3)) * (*CANVAS_SIZE[::-1], plane_count)).T[..., None]
    views = []
    for plane in range(plane_count):
        variance = sigma**2 + (spread * (plane - z)) ** 2
        amplitude = 0.8 * sigma**2 / variance * np.exp(-((plane - z) ** 2) / (2 * axial_sigma**2))
        rows = np.exp(-((np.arange(CANVAS_SIZE[0]) - y) ** 2) / (2 * variance))
        columns = np.exp(-((np.arange(CANVAS_SIZE[1]) - x) ** 2) / (2 * variance))
        views.append((0.05 + (amplitude * rows).T @ columns).astype(np.float32))
    return Scene("focus", views, rng.uniform(0.003, 0.02))


def simulate_deep_scene(rng: Generator) -> Scene:
    """A focus stack of 20 to 40 frames."""
    views = sweep_focus(sample_photograph(rng), rng.integers(20, 41), rng.uniform(0.4, 1.5), rng)
    return Scene("focus", views, rng.uniform(0.002, 0.01))


def simulate_noisy_scene(rng: Generator) -> Scene:
    """A photograph under noise of 3% to 12% of the range."""
    return photograph_scene(sample_photograph(rng), rng.uniform(0.03, 0.12), rng)


def simulate_repetitive_scene(rng: Generator) -> Scene:
    """Stripes, a checkerboard or a lattice of dots, with a period of 6 to 40 pixels."""
    y, x = np.indices(CANVAS_SIZE, np.float32)
    angle, period = rng.uniform(0, np.pi), rng.uniform(6, 40)
    u = np.cos((x * np.cos(angle) + y * np.sin(angle)) * 2 * np.pi / period)
    v = np.cos((y * np.cos(angle) - x * np.sin(angle)) * 2 * np.pi / period)
    pattern = np.tanh(3 * [u, u * v, u + v - 1][rng.integers(3)])
    image = 0.45 + 0.3 * pattern + rng.uniform(0, 0.2) * (sample_photograph(rng) - 0.5)
    return photograph_scene(image.astype(np.float32), rng.uniform(0.002, 0.02), rng)


def simulate_plain_scene(rng: Generator) -> Scene:
    """One to three round subjects, at different depths, on a textureless background."""
    background = rng.uniform(0.1, 0.9) + 0.02 * generate_random_field(CANVAS_SIZE, 3, rng)
    layers, masks = [background.clip(0, 1)], []
    for _ in range(rng.integers(1, 4)):
        centre = (rng.uniform(0.25, 0.75, 2) * CANVAS_SIZE[::-1]).astype(int).tolist()
        disc = cv2.circle(np.zeros(CANVAS_SIZE, np.float32), centre, rng.integers(15, 70), 1, -1)
        masks.append(blur_image(disc, 0.6))
        layers.append(0.5 + (sample_photograph(rng) - 0.5) * rng.uniform(0.1, 1))
    layers, noise = [layer.astype(np.float32) for layer in layers], rng.uniform(0.002, 0.015)
    if rng.random() < 0.3:
        image = render_layers(layers, masks, [0] * len(layers))
        return Scene("exposure", bracket_exposure(image.clip(0, 1), rng), noise)
    depths, linear_layers = np.sort(rng.uniform(0, 8, len(layers))), [x**2.2 for x in layers]
    focus_depths = np.linspace(0, 8, rng.integers(3, 8))
    views = [render_layers(linear_layers, masks, abs(depths - focus)) for focus in focus_depths]
    return Scene("focus", [view.clip(0) ** (1 / 2.2) for view in views], noise)


SCENE_KINDS: dict[str, Callable[[Generator], Scene]] = {
    "sparse": simulate_sparse_scene,
    "deep": simulate_deep_scene,
    "noisy": simulate_noisy_scene,
    "repetitive": simulate_repetitive_scene,
    "plain": simulate_plain_scene,
}


def sample_transforms(frame_count: int, rng: Generator) -> list[Array]:
    """Return 3x3 transforms: a steady drift and change of scale, plus shake in half the cases."""
    drift, zoom, shake = rng.uniform(-8, 8, 2), rng.uniform(-0.03, 0.03), rng.integers(2)
    centre = np.array(CANVAS_SIZE[::-1]) / 2 - MARGIN
    transforms = [np.eye(3)]
    for progress in np.linspace(0, 1, frame_count)[1:]:
        affine = cv2.getRotationMatrix2D(centre, shake * rng.normal(0, 0.3), 1 + zoom * progress)
        affine[:, 2] += drift * progress + shake * rng.normal(0, 1.5, 2)
        transforms.append(np.vstack([affine, [0, 0, 1]]))
    return transforms


def simulate_stack(
    kind: str, seed: int, *, is_moving: bool = False, has_noise: bool = True
) -> SimulatedStack:
    """Return a stack of one of `SCENE_KINDS`. The scene depends only on `kind` and `seed`."""
    rng = np.random.default_rng([seed, list(SCENE_KINDS).index(kind)])
    scene = SCENE_KINDS[kind](rng)
    frame_count, size = len(scene.views), tuple(side - 2 * MARGIN for side in CANVAS_SIZE)
    transforms = sample_transforms(frame_count, rng) if is_moving else [np.eye(3)] * frame_count
    frames = []
    for view, transform in zip(scene.views, transforms, strict=True):
        to_canvas = build_translation((MARGIN, MARGIN)) @ np.linalg.inv(transform)
        interpolation = cv2.INTER_LANCZOS4 if is_moving else cv2.INTER_NEAREST
        frame = warp_image(view, to_canvas, size, interpolation, cv2.BORDER_REFLECT)
        frame += rng.standard_normal(size, np.float32) * np.float32(scene.noise * has_noise)
        frames.append(np.rint(frame.clip(0, 1) * 255).astype(np.uint8))
    return SimulatedStack(scene.task, frames, transforms)
