"""Controls and classical methods. None is trained, and all read one frame at a time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import reduce

import cv2
import numpy as np
import pywt
from numpy import ndarray as Array

from transfuse.image.luma import compute_luma
from transfuse.image.stack import Stack
from transfuse.image.tiles import compute_by_strips
from transfuse.methods import Fused
from transfuse.methods.smoothing import apply_guided_filter_by_strips, box_filter

STRIP_PIXELS = 8_000_000  # fused at once by `gff` and `mgff`, which keep over a dozen such maps


def fuse_mean(stack: Stack) -> Fused:
    """Take the mean of the frames' lumas at each pixel."""
    return Fused(reduce(np.add, stack.lumas()) / len(stack))


def fuse_max(stack: Stack) -> Fused:
    """Take the maximum of the frames' lumas at each pixel."""
    return Fused(reduce(np.maximum, stack.lumas()))


def fuse_l1(stack: Stack) -> Fused:
    """DenseFuse's L1-norm rule with the pixels as the only feature."""
    sum_a_luma, sum_a = np.zeros((2, *stack.size), np.float32)
    for luma in stack.lumas():
        a = box_filter(luma, 1) + 1e-12
        sum_a_luma += a * luma
        sum_a += a
    return Fused(sum_a_luma / sum_a)


def merge_decompositions(decompositions: Iterable[list[Array]]) -> list[Array]:
    """Merge each frame's [base, *details]: the mean base, and the details of largest magnitude."""
    for count, (base, *details) in enumerate(decompositions, 1):
        if count == 1:
            total, best = base, details
        else:
            total = total + base
            best = [
                np.where(abs(new) > abs(old), new, old)
                for old, new in zip(best, details, strict=True)
            ]
    return [total / count, *best]


def fuse_laplacian(stack: Stack) -> Fused:
    """Burt and Adelson's pyramid with five detail levels."""
    import torch

    from transfuse.learned_pyramid import pyramid

    with pyramid.enable_opencv():
        frames = (pyramid.build_pyramids(torch.from_numpy(luma), 5)[1] for luma in stack.lumas())
        bands = merge_decompositions([band.numpy() for band in reversed(L)] for L in frames)
        luma = pyramid.collapse_pyramid([torch.from_numpy(band) for band in reversed(bands)])
    return Fused(luma.numpy())


def fuse_dwt(stack: Stack) -> Fused:
    """After Li, Manjunath and Mitra (1995): four levels of the db2 wavelet, largest coefficient."""

    def decompose(luma: Array) -> list[Array]:
        base, details = luma, []
        for _ in range(4):
            base, finest = pywt.dwt2(base, "db2")
            details.append(np.stack(finest))  # horizontal, vertical, diagonal
        return [base, *reversed(details)]

    base, *details = merge_decompositions(map(decompose, stack.lumas()))
    luma = pywt.waverec2([base, *map(tuple, details)], "db2")
    return Fused(luma[: stack.size[0], : stack.size[1]])


@dataclass
class StackStrip:
    """The same range of rows in every frame of a stack."""

    stack: Stack
    rows: slice

    def iterate_lumas(self, description: str = "fusing") -> Iterator[Array]:
        """Yield each frame's (rows, W) luma on 0..1. `description` labels the progress bar."""
        for k in self.stack.iterate_indices(description):
            yield self.stack.scales[k].to_unit(compute_luma(self.stack.pixels(k)[self.rows]))


def fuse_by_strips(
    method: Callable[[StackStrip], Array], stack: Stack, receptive_radius: int
) -> Fused:
    """Run `method` strip by strip. Its output may depend on rows up to `receptive_radius` away."""
    return Fused(
        compute_by_strips(
            lambda rows: method(StackStrip(stack, rows)),
            stack.size,
            receptive_radius,
            STRIP_PIXELS,
            threads=False,
        )
    )


def fuse_gff(stack: Stack) -> Fused:
    """Guided-filtering fusion (GFF): see `fuse_two_scales`."""
    return fuse_by_strips(fuse_two_scales, stack, receptive_radius=96)


def fuse_mgff(stack: Stack) -> Fused:
    """Multi-scale guided-filter fusion (MGFF): see `fuse_four_scales`."""
    return fuse_by_strips(fuse_four_scales, stack, receptive_radius=72)


def fuse_two_scales(frames: StackStrip) -> Array:
    """Li, Kang and Hu (2013): base and detail layers, each under guided-filtered weight maps."""

    def compute_saliency(luma: Array) -> Array:
        return cv2.GaussianBlur(abs(cv2.Laplacian(luma, -1)), (11, 11), 5)

    S_max = reduce(np.maximum, map(compute_saliency, frames.iterate_lumas("measuring")))
    sum_WB, sum_W_B, sum_WD, sum_W_D = np.zeros((4, *S_max.shape), np.float32)
    for luma in frames.iterate_lumas():
        B = box_filter(luma, 15)
        D = luma - B
        P = (compute_saliency(luma) >= S_max).astype(np.float32)  # 1 where most salient
        W_B = apply_guided_filter_by_strips(P, luma, 45, 0.3).clip(1e-6, 1)
        W_D = apply_guided_filter_by_strips(P, luma, 7, 1e-6).clip(1e-6, 1)
        sum_WB += W_B * B
        sum_W_B += W_B
        sum_WD += W_D * D
        sum_W_D += W_D
    return sum_WB / sum_W_B + sum_WD / sum_W_D


def fuse_four_scales(frames: StackStrip) -> Array:
    """Bavirisetti et al. (2019): four scales, at each of which the two frames guide each other.

    Details are weighted by their magnitude. With more frames, the others' mean is the guide.
    """
    luma_sum, count = reduce(np.add, frames.iterate_lumas("measuring")), len(frames.stack)
    r, epsilon = 9, 1000 / 255**2
    sum_WD, sum_W = np.zeros((2, 4, *luma_sum.shape), np.float32)
    sum_B = np.zeros_like(luma_sum)
    for B in frames.iterate_lumas():
        other = (luma_sum - B) / (count - 1)
        for scale in range(4):
            smoother, other = (
                apply_guided_filter_by_strips(B, other, r, epsilon),
                apply_guided_filter_by_strips(other, B, r, epsilon),
            )
            D, B = B - smoother, smoother
            sum_WD[scale] += abs(D) * D
            sum_W[scale] += abs(D)
        sum_B += B
    return sum_B / count + (sum_WD / (sum_W + 1e-12)).sum(axis=0)
