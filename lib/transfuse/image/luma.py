"""Luma: the brightness of a grey or colour image, which is what the methods fuse."""

import cv2
import numpy as np
from numpy import ndarray as Array

from transfuse.image.ranges import get_float_dtype


def compute_luma(pixels: Array) -> Array:
    """Return the (H, W) BT.601 luma of an (H, W) or (H, W, 3) RGB image, in the same units.

    uint8 stays uint8, and every other dtype becomes a float.
    """
    if pixels.dtype != np.uint8:
        pixels = pixels.astype(get_float_dtype(pixels.dtype), copy=False)
    if pixels.ndim == 2:
        return pixels
    if pixels.dtype == np.float64:  # which cv2.cvtColor does not accept
        return pixels @ [0.299, 0.587, 0.114]
    return cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)


def has_colour(pixels: Array) -> bool:
    """Return whether the channels of an image differ visibly. Grey is often stored as RGB."""
    if pixels.ndim == 2:
        return False
    sample = pixels[:: max(1, len(pixels) // 128)]
    sample = sample if sample.dtype == np.uint8 else sample.astype(np.float32)
    red, green, blue = cv2.split(sample)
    chroma = np.add(cv2.absdiff(red, green), cv2.absdiff(green, blue), dtype=np.float32)
    return bool(chroma.max() > 0.1 * np.ptp(sample))
