"""Task metrics that perturb the frames in a known way, fuse again, and measure the response.

`fuse` is any function from a list of registered 8-bit frames to one 8-bit image.
"""

from collections.abc import Callable, Sequence

import cv2
import numpy as np
from numpy import ndarray as Array

from transfuse.base.errors import InputError
from transfuse.metrics.purpose import apply_gaussian_blur, compute_float_luma

Fuse = Callable[[list[Array]], Array]
Position = tuple[int, int]  # row, column
SPOT_RADII = {"infrared": (4, 9), "medical": (4, 4)}  # (x, y) in pixels: a far person, a lesion
SMALL_SPOT_RADII = (2, 2)
SPOT_AMPLITUDE = 30  # grey levels
MAX_SPOT_COUNT = 6


class FramesTooSmallError(InputError):
    """The frames have no room for the perturbation that a metric plants."""


def sample_spot_positions(pair: Sequence[Array], seed: int) -> list[Position]:
    """Sample up to six positions, 50 pixels apart, away from the border and black background."""
    foreground, rng, positions = (
        np.maximum(*pair) > 10,
        np.random.default_rng(seed),
        list[Position](),
    )
    for _ in range(2000 if min(foreground.shape) > 60 else 0):
        y, x = (int(rng.integers(30, side - 30)) for side in foreground.shape)
        is_too_close = any(abs(y - v) <= 50 and abs(x - u) <= 50 for v, u in positions)
        if not is_too_close and foreground[y - 8 : y + 8, x - 8 : x + 8].all():
            positions.append((y, x))
            if len(positions) == MAX_SPOT_COUNT:
                break
    return positions


def add_spots(image: Array, positions: Sequence[Position], radii: tuple[int, int]) -> Array:
    """Return the uint8 (H, W) `image` with a soft, brighter ellipse at each position."""
    spots = np.zeros(image.shape, np.float32)
    for y, x in positions:
        cv2.ellipse(spots, (x, y), radii, 0, 0, 360, 1, cv2.FILLED)
    brightened = image + SPOT_AMPLITUDE * apply_gaussian_blur(spots, 1)
    return np.rint(brightened).clip(0, 255).astype(np.uint8)


def measure_spot_gains(
    fuse: Fuse, pair: Sequence[Array], radii: tuple[int, int], seed: int, fused: Array | None = None
) -> list[list[float]]:
    """Return, for each of two grey sources, the fraction of each planted spot that is retained.

    The fraction is the least-squares slope of the result's change on the source's. A spot that is
    clipped at white is excluded. `fused` is `fuse(pair)`, if the caller already has it.
    """
    positions, gains = sample_spot_positions(pair, seed), list[list[float]]()
    baseline = compute_float_luma(fuse(list(pair)) if fused is None else fused)
    for index, source in enumerate(pair):
        perturbed = list(pair)
        perturbed[index] = add_spots(source, positions, radii)
        stimulus = compute_float_luma(perturbed[index]) - source
        response = compute_float_luma(fuse(perturbed)) - baseline
        gains.append([])
        for y, x in positions:
            window = np.s_[y - 18 : y + 19, x - 18 : x + 19]
            if stimulus[window].max() > 0.8 * SPOT_AMPLITUDE:
                spot = stimulus[window] - stimulus[window].mean()
                gains[index].append(float(np.sum(spot * response[window]) / np.sum(spot**2)))
    return gains


def add_flicker(frames: Sequence[Array]) -> list[Array]:
    """Return `frames` with the second, fourth, ... made 5% brighter, as under a flickering lamp."""
    return [cv2.convertScaleAbs(x, alpha=1.05 if k % 2 else 1) for k, x in enumerate(frames)]


def ghost_db(fuse: Fuse, frames: Sequence[Array], seed: int) -> float:
    """How free of ghosts the result is, in dB, when an elliptical patch moves between frames.

    The patch could correctly appear at any one of its positions. So this is the PSNR along its
    path against the closest of the results in which it did not move. At most 58 dB.
    """
    rng, (height, width), count = np.random.default_rng(seed), frames[0].shape[:2], len(frames)
    h, w = height // 4, height // 8
    step = int(w * rng.uniform(0.4, 1.0))
    if w < 8 or width <= w + step * count:
        raise FramesTooSmallError(
            f"no room for a patch to cross {count} frames of {width}x{height}"
        )
    limits = height - h, width - w, height - h, width - w - step * count
    patch_y, patch_x, y, x = (rng.integers(limit) for limit in limits)
    alpha = np.zeros((h, w), np.float32)
    cv2.ellipse(alpha, (w // 2, h // 2), (w // 2 - 3, h // 2 - 3), 0, 0, 360, 1, cv2.FILLED)
    alpha = apply_gaussian_blur(alpha, 0.8).reshape(h, w, *[1] * (frames[0].ndim - 2))

    def fuse_with_patch(positions: Sequence[int]) -> Array:
        """Return the result along the path, with the patch `positions[k]` steps on in frame k."""
        perturbed = [frame.copy() for frame in frames]
        for frame, position in zip(perturbed, positions, strict=True):
            patch = frame[patch_y : patch_y + h, patch_x : patch_x + w]
            background = frame[y : y + h, x + position * step : x + position * step + w]
            background[:] = np.rint(alpha * patch + (1 - alpha) * background)
        return fuse(perturbed)[y : y + h, x : x + (count - 1) * step + w].astype(np.float32)

    moving = fuse_with_patch(range(count))
    error = min(float(np.mean((moving - fuse_with_patch([k] * count)) ** 2)) for k in range(count))
    return float(10 * np.log10(255**2 / max(error, 0.1)))
