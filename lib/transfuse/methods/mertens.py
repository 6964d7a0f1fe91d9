"""Exposure fusion: Mertens, Kautz and Van Reeth (2007), with its three measures weighted equally.

The result equals that of OpenCV's MergeMertens, but only one frame is in memory at a time.
"""

from collections.abc import Iterable
from functools import reduce

import cv2
import numpy as np
import torch
from numpy import ndarray as Array
from torch import Tensor

from transfuse.base.cache import FrameCache
from transfuse.image.colour import convert_to_result_dtype
from transfuse.image.luma import compute_luma
from transfuse.image.stack import Stack
from transfuse.image.tiles import compute_by_strips
from transfuse.learned_pyramid import pyramid
from transfuse.methods import Fused

EXPOSURE_SIGMA = 0.2  # of the Gaussian about mid-grey that measures well-exposedness
PER_CHANNEL_THRESHOLD = 8_000_000  # pixels; larger images are blended one channel at a time


def compute_quality(image: Array) -> Array:
    """Return contrast x saturation x well-exposedness, (H, W), of a grey or RGB image on 0..1."""
    channels = np.stack(cv2.split(image))  # (1 or 3, H, W)
    C = abs(cv2.Laplacian(compute_luma(image), -1))
    mean = channels.sum(axis=0) * (1 / 3)  # OpenCV's rounding, which settles ties on grey pixels
    S = np.sqrt(np.square(channels - mean).sum(axis=0)) if image.ndim == 3 else 1
    E = np.exp(-np.square(channels - 0.5).sum(axis=0) / (2 * EXPOSURE_SIGMA**2))
    return C * S * E + 1e-12


@pyramid.enable_opencv()
def blend_exposures(images: Iterable[Array], weight_maps: Iterable[Array], depth: int) -> Array:
    """Blend the (C, H, W) images' Laplacian pyramids by the Gaussian pyramids of their maps."""
    maps = iter(weight_maps)

    def build_frame_pyramids(image: Array) -> tuple[list[Tensor], list[Tensor]]:
        L = pyramid.build_pyramids(torch.from_numpy(image), depth)[1]
        weight_map = torch.from_numpy(next(maps))  # computed after L, to lower the peak memory
        return L, pyramid.build_gaussian_pyramid(weight_map, depth)

    return pyramid.blend_pyramids(map(build_frame_pyramids, images)).numpy()


def fuse_mertens(stack: Stack) -> Fused:
    """Fuse in colour, or the luma if any frame is grey: zero saturation would give it no weight."""
    frames = map(stack.pixels, stack.iterate_indices("measuring"))
    colour = all(f.ndim == 3 and (f[..., 0] != f[..., 2]).any() for f in frames)

    def get_pixels(k: int) -> Array:
        return stack.pixels(k) if colour else compute_luma(stack.pixels(k))

    @FrameCache
    def compute_weight(k: int) -> Array:
        frame, to_unit = get_pixels(k), stack.scales[k].to_unit
        return compute_by_strips(
            lambda rows: compute_quality(to_unit(frame[rows])), stack.size, 1, 1 << 16
        )

    def blend_channels(channels: slice) -> Array:
        images = (
            stack.scales[k].to_unit(np.stack(cv2.split(get_pixels(k))[channels]))
            for k in stack.iterate_indices("fusing")
        )
        weight_maps = (compute_weight(k) / total for k in range(len(stack)))
        return blend_exposures(images, weight_maps, min(stack.size).bit_length() - 1)

    total = reduce(np.add, map(compute_weight, stack.iterate_indices("weighting")))
    if not colour:
        return Fused(blend_channels(slice(None))[0])
    per_channel = total.size > PER_CHANNEL_THRESHOLD
    groups = [slice(c, c + 1) for c in range(3)] if per_channel else [slice(None)]
    planes: list[Array] = []
    for channels in groups:
        planes += [convert_to_result_dtype(stack, plane) for plane in blend_channels(channels)]
    return Fused(pixels=np.dstack(planes))
