"""A palette overlay, as thermal inspectors and radiologists use it: each colour means a value."""

from functools import reduce

import cv2
import numpy as np
from numpy import ndarray as Array

from transfuse.base.errors import require_known
from transfuse.base.parallel import map_over_strips
from transfuse.image.legend import Legend
from transfuse.image.luma import has_colour
from transfuse.image.stack import Stack
from transfuse.methods import Fused, require_between

PALETTES = {
    "inferno": cv2.COLORMAP_INFERNO,
    "hot": cv2.COLORMAP_HOT,
    "turbo": cv2.COLORMAP_TURBO,
    "viridis": cv2.COLORMAP_VIRIDIS,
}


def get_palette_colours(palette: str) -> Array:
    """Return (256, 3) uint8 RGB, from the lowest value to the highest."""
    ramp = np.arange(256, dtype=np.uint8)[:, None]
    return np.ascontiguousarray(cv2.applyColorMap(ramp, PALETTES[palette])[:, 0, ::-1])


def fuse_overlay(stack: Stack, *, opacity: float = 0.5, palette: str = "inferno") -> Fused:
    """F = opacity * palette(first frame) + (1 - opacity) * the mean luma of the other frames.

    The background is grey, so it changes a colour's lightness and never its hue. An image that is
    in false colour already keeps its colours, and among medical images it is the foreground.
    """
    require_between("opacity", opacity, 0, 1)
    require_known("palette", palette, PALETTES)
    candidates = range(len(stack) if stack.task == "medical" else 1)
    false_colour_index = next((k for k in candidates if has_colour(stack.pixels(k))), None)
    top_index = false_colour_index or 0
    background = reduce(np.add, (stack.luma(k) for k in range(len(stack)) if k != top_index))
    background /= len(stack) - 1
    pixels, valid_mask = stack.pixels(top_index), stack.present(top_index)
    alpha = np.float32(opacity) * (np.ones(stack.size, bool) if valid_mask is None else valid_mask)
    # Outside a thermal camera's view the visible image is unchanged. Outside a scan's, the anatomy
    # is dimmed as it is inside, because a bright edge could be mistaken for uptake.
    weighted_background = background * (1 - (opacity if stack.task == "medical" else alpha))

    levels, low, high = stack.luma(top_index), 0.0, 1.0
    if stack.task == "infrared" and top_index not in stack.fixed_ranges:
        # As on a thermal camera, the palette spans the values in the scene.
        mask = None if valid_mask is None else valid_mask.view(np.uint8)
        low, high = cv2.minMaxLoc(levels, mask)[:2]
    colours = get_palette_colours(palette)
    unit_colours = colours / np.float32(255)
    image = np.empty((*stack.size, 3), np.float32)

    def find_palette_indices(levels: Array) -> Array:
        return cv2.convertScaleAbs(levels - low, alpha=255 / max(high - low, 1e-6))

    def blend_strip(rows: slice) -> None:
        if false_colour_index is None:
            foreground = unit_colours.take(find_palette_indices(levels[rows]), axis=0)
        else:
            foreground = stack.scales[top_index].to_unit(pixels[rows])
        image[rows] = alpha[rows, :, None] * foreground + weighted_background[rows, :, None]

    def get_weight_map(index: int) -> Array:
        return alpha if index == top_index else (1 - alpha) / (len(stack) - 1)

    map_over_strips(blend_strip, *stack.size)
    legend = None
    if false_colour_index is None:  # the scale may have a knee, so look up evenly spaced values
        scale = stack.scales[top_index]
        first, last = scale.from_unit(np.array([low, high], np.float32)).tolist()
        indices = find_palette_indices(scale.to_unit(np.linspace(first, last, 256)[None]))[0]
        first, last = stack.fixed_ranges.get(top_index, (first, last))
        legend = Legend(colours[indices], first, last, stack.sources[top_index].unit)
    return Fused(colour=image, weight_map=get_weight_map, legend=legend)
