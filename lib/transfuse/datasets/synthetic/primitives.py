"""Building blocks of synthetic scenes. Images are float32 on 0..1, and `shape` is (H, W)."""

from collections.abc import Sequence
from string import ascii_letters, digits

import cv2
import numpy as np
from numpy import ndarray as Array
from numpy.random import Generator


def blur_image(image: Array, sigma: float) -> Array:
    """Apply a Gaussian blur of `sigma` pixels. A `sigma` of 0.1 or less returns `image` itself."""
    return cv2.GaussianBlur(image, (0, 0), sigma) if sigma > 0.1 else image


def generate_random_field(shape: Sequence[int], cells: int, rng: Generator) -> Array:
    """Return a smooth random surface of about unit variance, with `cells` bumps along each side."""
    coarse = rng.standard_normal((cells, cells), np.float32)
    return cv2.resize(coarse, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)


def generate_blob_mask(shape: Sequence[int], fraction: float, rng: Generator) -> Array:
    """Return a mask with an irregular outline that covers `fraction` of the image."""
    surface = generate_random_field(shape, int(rng.integers(2, 5)), rng)
    surface += generate_random_field(shape, 14, rng) * rng.uniform(0, 0.3)
    return (surface > np.quantile(surface[::4, ::4], 1 - fraction)).astype(np.float32)


def generate_figure_mask(
    shape: Sequence[int], rng: Generator, max_size: float, zoom: float = 1
) -> Array:
    """Return a mask of a few thick strokes from one point: a person, a post or a car.

    The strokes are about 4 to `max_size` pixels long, or 20 to `max_size` times a `zoom` above 1.
    """
    size = zoom * np.exp(rng.uniform(3 if zoom > 1 else 1.4, np.log(max_size)))
    mask = np.zeros(shape, np.uint8)
    centre = rng.uniform(0.1, 0.9, 2) * shape[::-1]
    extent = size * np.array([0.35, 1] if rng.random() < 0.7 else [1, 0.5])
    for _ in range(rng.integers(2, 6)):
        start, end = (point.astype(int).tolist() for point in (centre, rng.normal(centre, extent)))
        cv2.line(mask, start, end, [1], int(np.clip(size * rng.uniform(0.2, 0.7), 2, 70)))
    return mask.astype(np.float32)


def generate_line_mask(shape: Sequence[int], rng: Generator) -> Array:
    """Return a mask of a few bent lines, one to six pixels wide: legs, hairs or wires."""
    mask = np.zeros(shape, np.uint8)
    for _ in range(rng.integers(1, 5)):
        joints = np.cumsum(rng.normal(0, 0.2, (4, 2)), axis=0) + rng.random(2)
        points = (joints * shape[::-1]).astype(np.int32)
        cv2.polylines(mask, [points], False, [1], int(rng.integers(1, 7)))
    return mask.astype(np.float32)


def generate_sky_mask(shape: Sequence[int], rng: Generator) -> Array:
    """Return a mask of everything above a skyline of buildings, trees and poles."""
    height, width = shape
    roofs = rng.normal(0, rng.uniform(0, 0.2), rng.integers(2, 12))
    skyline = rng.uniform(0.2, 0.8) + roofs[np.arange(width) * len(roofs) // width]
    rows = np.linspace(0, 1, height, dtype=np.float32)[:, None]
    crowns, twigs = (
        generate_random_field(shape, int(rng.integers(n, 3 * n)), rng) for n in (5, 25)
    )
    foliage = (crowns + rng.random() * twigs) * rng.uniform(0, 0.4) ** 2
    mask = (rows + foliage < skyline).astype(np.float32)
    return mask * (1 - generate_line_mask(shape, rng)) if rng.random() < 0.3 else mask


def generate_text_mask(shape: Sequence[int], rng: Generator) -> Array:
    """Return a mask of a few lines of random letters, 8 to 40 pixels high."""
    mask, height = np.zeros(shape, np.uint8), np.exp(rng.uniform(2.1, 3.7))
    left, top = rng.uniform(-0.1, 0.6, 2) * shape[::-1]
    font, thickness = int(rng.integers(5)), max(1, round(height * rng.uniform(0.06, 0.22)))
    for line in range(1, rng.integers(2, 6)):
        text = "".join(rng.choice(list(ascii_letters + digits), rng.integers(6, 20)))
        origin = int(left), int(top + 1.6 * height * line)
        cv2.putText(mask, text, origin, font, height / 22, [255], thickness, cv2.LINE_AA)
    return mask / np.float32(255)


def generate_glow(shape: Sequence[int], rng: Generator) -> Array:
    """Return a light with a wide glow, such as the sun or a headlamp. Its centre exceeds 1."""
    y, x = (np.arange(n, dtype=np.float32) - rng.uniform(0, n) for n in shape)
    radius = min(shape) * rng.uniform(0.05, 0.35)
    return rng.uniform(1.2, 3) / (1 + (y[:, None] ** 2 + x**2) / radius**2)


def broadcast_mask(image: Array, mask: Array) -> Array:
    """Return an (H, W) mask in a shape that broadcasts over a grey or RGB `image`."""
    return mask[..., None] if image.ndim == 3 else mask


def apply_defocus(image: Array, radius: float) -> Array:
    """Blur as a defocused lens does: each point becomes a disc of `radius` pixels."""
    if radius < 1.5:
        return blur_image(image, radius * 0.55)
    offsets = np.arange(-int(radius + 1), int(radius + 1) + 1, dtype=np.float32)
    disc = np.clip(radius + 0.5 - np.hypot(offsets, offsets[:, None]), 0, 1)
    return cv2.filter2D(image, -1, disc / disc.sum())


def render_layers(
    layers: Sequence[Array], masks: Sequence[Array], radii: Sequence[float], *, spread: bool = True
) -> Array:
    """Render layers, back to front, each defocused by its radius. The first needs no mask.

    With `spread`, a blurred layer's outline blurs too and partly covers what lies behind.
    """
    image = apply_defocus(layers[0], radii[0])
    for layer, mask, radius in zip(layers[1:], masks, radii[1:], strict=True):
        if spread:
            front = apply_defocus(layer * broadcast_mask(layer, mask), radius)
            image = front + image * broadcast_mask(layer, 1 - apply_defocus(mask, radius))
        else:
            image = image + (apply_defocus(layer, radius) - image) * broadcast_mask(layer, mask)
    return image


def simulate_exposure(
    radiance: Array, stops: float, *, gamma: float = 2.2, shoulder: float = 0.3
) -> Array:
    """Apply a camera's response to linear light: gain, clipping, a power law and an S-curve."""
    x = np.clip(radiance * np.float32(2.0**stops), 0, 1) ** np.float32(1 / gamma)
    return x + np.float32(shoulder) * (x * x * (3 - 2 * x) - x)


def transform_image(
    image: Array, shift: Sequence[float], degrees: float = 0, scale: float = 1
) -> Array:
    """Rotate and scale the image about its centre, then shift it by (x, y) pixels."""
    height, width = image.shape[:2]
    matrix = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), degrees, scale)
    matrix[:, 2] += np.asarray(shift)
    return cv2.warpAffine(
        image, matrix, (width, height), flags=cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REFLECT
    )


def simulate_sensor(image: Array, noise: float, rng: Generator) -> Array:
    """Add Gaussian noise of standard deviation `noise`, and round to uint8."""
    noisy = image + rng.standard_normal(image.shape, np.float32) * np.float32(noise)
    return np.rint(noisy.clip(0, 1) * 255).astype(np.uint8)


def apply_random_jpeg(frames: list[Array], rng: Generator) -> list[Array]:
    """Compress half of all stacks of grey uint8 frames, at a quality from 75 to 97."""
    if rng.random() < 0.5:
        return frames
    quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(75, 98))]
    return [np.asarray(cv2.imdecode(cv2.imencode(".jpg", x, quality)[1], 0)) for x in frames]
