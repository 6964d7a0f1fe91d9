"""Burt and Adelson's pyramids on the last two axes of a float tensor of any size."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache, wraps
from itertools import accumulate, pairwise
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

Size = Sequence[int]
NARROWEST_BLUR = 1 / 80  # of the image's size, in `weight_base`
_OPENCV_ENABLED = ContextVar("opencv_enabled", default=False)


@contextmanager
def enable_opencv() -> Iterator[None]:
    """Let OpenCV resample CPU tensors that need no gradient, which is much faster on large images.

    Otherwise two matrix products do it, which work on any device and in any traced graph.
    """
    token = _OPENCV_ENABLED.set(True)
    try:
        yield
    finally:
        _OPENCV_ENABLED.reset(token)


def downsample(x: Tensor) -> Tensor:
    """Blur (..., H, W) with (1 4 6 4 1) / 16, and keep every other row and column."""
    return _resample(cv2.pyrDown, x, [(n + 1) // 2 for n in x.shape[-2:]])


def upsample(x: Tensor, size: Size) -> Tensor:
    """Interpolate by a factor of two. `size` ends in the (H, W) that `x` was downsampled from."""
    return _resample(cv2.pyrUp, x, size[-2:])


def upsample_levels(x: Tensor, size: Size, levels: int) -> Tensor:
    """Upsample `levels` times, back to the `size` from which `x` was downsampled that often."""
    for level in reversed(range(levels)):
        x = upsample(x, [math.ceil(n / 2**level) for n in size[-2:]])
    return x


def upsample_rows(x: np.ndarray, size: Size, levels: int, rows: slice) -> np.ndarray:
    """Return `rows` of `upsample_levels` for an (h, w) array, at the cost of only those rows."""
    if not levels:
        return x[rows]
    half_size = [(n + 1) // 2 for n in size]
    top, bottom = max(0, rows.start // 2 - 1), min(half_size[0], rows.stop // 2 + 2)
    coarser = upsample_rows(x, half_size, levels - 1, slice(top, bottom))
    finer = cv2.pyrUp(coarser, dstsize=(size[1], min(2 * bottom, size[0]) - 2 * top))
    return finer[rows.start - 2 * top : rows.stop - 2 * top]


def build_gaussian_pyramid(x: Tensor, depth: int) -> list[Tensor]:
    """Return `x`, (..., H, W), and `depth` copies of it, each half the size of the previous one."""
    return list(accumulate(range(depth), lambda finer, _: downsample(finer), initial=x))


def build_pyramids(x: Tensor, depth: int) -> tuple[list[Tensor], list[Tensor]]:
    """Return the Gaussian and the Laplacian pyramid, finest first: `depth` levels and the base."""
    G = build_gaussian_pyramid(x, depth)
    bands = [finer - upsample(coarser, finer.shape) for finer, coarser in pairwise(G)]
    return G, [*bands, G[-1]]


def collapse_pyramid(bands: Sequence[Tensor]) -> Tensor:
    """Return the image whose Laplacian pyramid is `bands`."""
    x = bands[-1]
    for band in reversed(bands[:-1]):
        x = upsample(x, band.shape).add_(band)
    return x


def blend_pyramids(
    frames: Iterable[tuple[Sequence[Tensor], Sequence[Tensor]]], base_octaves: int = 0
) -> Tensor:
    """Return the image whose band l is the sum, over the frames k, of W_k^l * L_k^l.

    Each item is one frame's Laplacian pyramid L and its weight maps W, finest first. Frames are
    consumed one at a time, so a generator of a hundred needs no more memory than one of two.
    `base_octaves` is explained in `weight_base`.
    """
    fused: list[Tensor] = []
    for L, W in frames:
        base = weight_base(L[-1], W[-1], base_octaves)
        if fused:
            fused = [*map(Tensor.addcmul_, fused[:-1], W, L), fused[-1] + base]
        else:
            fused = [*map(torch.mul, W[:-1], L), base]
        del L, W  # before the next frame's are computed
    return collapse_pyramid(fused)


def blend_stacked_pyramids(
    L: Sequence[Tensor], W: Sequence[Tensor], base_octaves: int = 0
) -> Tensor:
    """Return `blend_pyramids` of bands and weight maps that hold all K frames, (K, ..., h, w)."""
    frames = (([L_l[k] for L_l in L], [W_l[k] for W_l in W]) for k in range(len(L[0])))
    return blend_pyramids(frames, base_octaves)


def weight_base(base: Tensor, weight_map: Tensor, octaves: int) -> Tensor:
    """Multiply a pyramid's base by its weight map, both (..., h, w), without creating a halo.

    A weight that varies across an even sky shades that sky. So the base is split into `octaves`
    further bands, and each is multiplied by a copy of the map that is as smooth as the band is.
    These bands are not downsampled, so the result does not jump when the image's size changes.
    """
    if not octaves:
        return weight_map * base
    size = base.shape[-2:]
    narrowest = NARROWEST_BLUR * math.sqrt(size.numel())
    down, across = (_build_blurs(n, narrowest, octaves, base.device, base.dtype) for n in size)
    G, W = (
        down @ x.to(base).unsqueeze(-3) @ across.mT for x in (base, weight_map)
    )  # (..., octave, h, w)
    bands = torch.cat([-G.diff(dim=-3), G[..., -1:, :, :]], dim=-3)
    return (W * bands).sum(dim=-3)


def can_use_opencv(x: Tensor) -> bool:
    """Return whether `enable_opencv` is active, and applies to `x`."""
    is_traced = torch.compiler.is_compiling() or x.requires_grad
    return not is_traced and x.is_cpu and _OPENCV_ENABLED.get()


def apply_to_planes(function: Callable[..., object], x: Tensor, size: Size) -> Tensor:
    """Call `function(plane, output)` for each (H, W) array in `x`. `size` ends in the outputs'."""
    planes = x.contiguous().numpy().reshape(-1, *x.shape[-2:])
    result = np.empty((len(planes), *size[-2:]), planes.dtype)
    for plane, output in zip(planes, result, strict=True):
        function(plane, output)
    return torch.from_numpy(result.reshape(*x.shape[:-2], *size[-2:]))


def _resample(function: Callable[..., np.ndarray], x: Tensor, size: Size) -> Tensor:
    """Apply cv2.pyrUp or cv2.pyrDown to the last two axes, or the same as matrix products."""
    if can_use_opencv(x):
        return apply_to_planes(lambda plane, out: function(plane, out, out.shape[::-1]), x, size)
    up = function is cv2.pyrUp
    down, across = (
        _build_resampler(up, x.shape[axis], size[axis], x.device, x.dtype) for axis in (-2, -1)
    )
    return down @ (x @ across.T)


def _cache_constant(build: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Cache a tensor for later calls, which may use autograd. A traced graph builds its own."""
    build_cached = lru_cache(maxsize=64)(torch.inference_mode(False)(build))

    @wraps(build)
    def get_constant(*arguments: Any) -> Tensor:
        return (build if torch.compiler.is_compiling() else build_cached)(*arguments)

    return get_constant


@_cache_constant
def _build_blurs(
    length: int, narrowest: float, octaves: int, device: torch.device, dtype: torch.dtype
) -> Tensor:
    """Return (octaves + 1, length, length): the identity, then blurs from the sigma `narrowest`."""
    position = torch.arange(length, device=device, dtype=dtype)
    distance = position[:, None] - position
    sigmas = (narrowest * 2**octave for octave in range(octaves))
    blurs = [(-((distance / sigma) ** 2) / 2).softmax(dim=1) for sigma in sigmas]
    return torch.stack([(distance == 0).to(dtype), *(blur * (blur > 1e-9) for blur in blurs)])


@_cache_constant
def _build_resampler(
    up: bool, before: int, after: int, device: torch.device, dtype: torch.dtype
) -> Tensor:
    """OpenCV's pyrUp or pyrDown along one axis, as an (after, before) matrix."""
    target, source = (torch.arange(*r, device=device) for r in ((after,), (-2, before + 2)))
    distance = (target[:, None] - 2 * source if up else 2 * target[:, None] - source).abs()
    taps = (6 * (distance == 0) + 4 * (distance == 1) + (distance == 2)).to(dtype)
    # Sources beyond an end are mirrored back, except that pyrUp repeats the last one.
    inside = source.abs() if up else (before - 1 - (before - 1 - source.abs()).abs()).abs()
    matrix = taps.new_zeros(after, before).index_add(1, inside.clamp(max=before - 1), taps)
    return matrix / (8 if up else 16)
