"""From a method's output to the final pixels, in colour and in the sources' dtype.

Strips of shape (channels, rows, W) are processed in the result's own units, so that a pixel
copied from one frame is reproduced exactly.
"""

from collections.abc import Callable, Sequence
from functools import partial

import cv2
import numpy as np
from numpy import ndarray as Array

from transfuse.base.parallel import map_over_strips
from transfuse.image.accumulator import StripAccumulator
from transfuse.image.luma import compute_luma
from transfuse.image.ranges import get_float_dtype
from transfuse.image.stack import Stack

MIN_WEIGHT_SUM = 1e-30  # avoids division by zero


def convert_to_result_units(stack: Stack, index: int, pixels: Array) -> Array:
    """Convert `pixels` from the scale of the frame at `index` to the result's scale."""
    if stack.scales[index] == stack.scale:
        return pixels
    return stack.scale.from_unit(stack.scales[index].to_unit(pixels))


def split_channels(pixels: Array) -> Sequence[Array]:
    """Split (rows, W) or (rows, W, 3) pixels into one or three (rows, W) arrays."""
    if pixels.dtype == np.uint8:  # OpenCV is faster
        return cv2.split(pixels)
    return list(np.moveaxis(np.atleast_3d(pixels), 2, 0))


def convert_to_planes(stack: Stack, pixels: Array) -> Array:
    """Return pixels as (channels, rows, W) floats, with three channels if any frame has colour."""
    channels = split_channels(pixels)
    shape = (3 if stack.colour else 1, *pixels.shape[:2])
    planes = np.empty(shape, get_float_dtype(stack.scale.dtype))
    for index, plane in enumerate(planes):
        plane[:] = channels[index % len(channels)]
    return planes


def convert_to_pixels(stack: Stack, planes: Array) -> Array:
    """Invert `convert_to_planes`: return (rows, W, channels), rounded to the result's dtype."""
    if stack.scale.dtype == np.uint8:  # the same result, several times faster
        channels = [cv2.convertScaleAbs(plane.clip(0, 255)) for plane in planes]
        return np.atleast_3d(cv2.merge(channels))
    return np.moveaxis(stack.scale.cast(planes), 0, 2)


def assemble_strips(stack: Stack, compute_strip: Callable[[slice], Array]) -> Array:
    """Return the (H, W) or (H, W, 3) result, given a function from rows to (rows, W, channels)."""
    image = np.empty((*stack.size, 3) if stack.colour else stack.size, stack.scale.dtype)
    map_over_strips(
        lambda rows: np.copyto(np.atleast_3d(image)[rows], compute_strip(rows)), *stack.size
    )
    return image


def blend_pixels(stack: Stack, weight_map: Callable[[int], Array]) -> Array:
    """Return the weighted mean of the frames, given a non-negative (H, W) map for each index."""

    def weight_planes(index: int, pixels: Array, weights: Array, rows: slice) -> list[Array]:
        planes = convert_to_planes(stack, convert_to_result_units(stack, index, pixels[rows]))
        return [planes * weights[rows], weights[rows]]

    def compute_strip(rows: slice) -> Array:
        total, weight_sum = accumulator.compute_totals(rows)
        return convert_to_pixels(stack, total / weight_sum.clip(MIN_WEIGHT_SUM, np.inf))

    accumulator = StripAccumulator(stack.size, np.add, np.add)
    for index in stack.iterate_indices("blending"):
        accumulator.add_frame(partial(weight_planes, index, stack.pixels(index), weight_map(index)))
    return assemble_strips(stack, compute_strip)


def convert_to_result_dtype(stack: Stack, image: Array) -> Array:
    """Convert an (H, W) or (H, W, 3) image on 0..1 to the result's dtype and units."""
    scale = stack.scale
    return np.concatenate(
        map_over_strips(lambda rows: scale.cast(scale.from_unit(image[rows])), *stack.size)
    )


def restore_colour(stack: Stack, luma: Array) -> Array:
    """Add the sources' chroma to a fused (H, W) `luma` on 0..1, and return the final pixels.

    Each frame's chroma is weighted by its magnitude. A grey frame has none, so an infrared or MR
    image takes the other frame's colour, in either order.
    """
    scale = stack.scale
    if not stack.colour:
        return convert_to_result_dtype(stack, luma)

    coloured = [index for index, source in enumerate(stack.sources) if source.colour]

    def weight_chroma(index: int, pixels: Array, rows: slice) -> tuple[Array, Array]:
        chroma = compute_chroma(stack, convert_to_result_units(stack, index, pixels[rows]))
        if len(coloured) == 1:
            return chroma, np.ones((), chroma.dtype)
        weight = np.abs(chroma[0]) + np.abs(chroma[2])
        return np.multiply(chroma, weight, out=chroma), weight

    def compute_strip(rows: slice) -> Array:
        y = scale.from_unit(luma[rows].clip(0, 1))
        if scale.dtype == np.uint8:
            y = np.rint(y, out=y)  # as the frames' own luma was rounded
        chroma, weight_sum = accumulator.compute_totals(rows)
        # A larger divisor desaturates what is out of gamut. Clipping channels would shift the hue.
        (red, green, blue), epsilon = chroma, (scale.white - scale.black) * 1e-9
        divisor = np.maximum(np.maximum(red, green), blue) / (scale.white - y + epsilon)
        lower_divisor = np.minimum(np.minimum(red, green), blue) / (scale.black - y - epsilon)
        np.maximum(divisor, lower_divisor, out=divisor)
        chroma /= np.maximum(divisor, weight_sum + MIN_WEIGHT_SUM, out=divisor)
        planes = np.add(chroma, y, out=chroma)
        if scale.dtype == np.uint8:
            return round_to_luma(planes, cv2.convertScaleAbs(y))
        return convert_to_pixels(stack, planes)

    accumulator = StripAccumulator(stack.size, np.add, np.add)
    for index in stack.iterate_indices("blending", coloured):
        accumulator.add_frame(partial(weight_chroma, index, stack.pixels(index)))
    return assemble_strips(stack, compute_strip)


def compute_chroma(stack: Stack, pixels: Array) -> Array:
    """Return each channel of (rows, W, 3) pixels minus their luma, as (3, rows, W) floats."""
    chroma = convert_to_planes(stack, pixels)
    return np.subtract(chroma, compute_luma(pixels).astype(chroma.dtype, copy=False), out=chroma)


def round_to_luma(planes: Array, luma: Array) -> Array:
    """Round (3, rows, W) planes on 0..255 to uint8 pixels whose `compute_luma` is the given one."""
    channels = [cv2.convertScaleAbs(plane) for plane in planes]
    rounded = compute_luma(cv2.merge(channels))
    deficit, surplus = cv2.subtract(luma, rounded), cv2.subtract(rounded, luma)  # both saturate
    return cv2.merge([cv2.subtract(cv2.add(x, deficit), surplus) for x in channels])
