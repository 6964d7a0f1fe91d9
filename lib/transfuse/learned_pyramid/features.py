"""The learned rule's inputs: each frame's pyramids, compared with statistics of the whole stack.

Images are (K, ..., h, w): K frames of one scene, or of a batch of scenes. Levels are counted on the
downsampled copy of a frame that the rule analyses, so level n has 1 / 2^n of that copy's size.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from transfuse.learned_pyramid.morphology import (
    compute_closing,
    compute_dilation,
    compute_opening,
    compute_reconstruction,
)
from transfuse.learned_pyramid.pyramid import (
    build_gaussian_pyramid,
    build_pyramids,
    downsample,
    upsample,
)

FIRST_LEVEL = 2  # the finest level that convolutions run on, which is what makes the rule fast
FEATURE_COUNT = 10  # without the heights above a background
NARROW_RADIUS, WIDE_RADIUS, TERRAIN_RADIUS = 1, 4, 6  # of the openings, in pixels of FIRST_LEVEL
RECONSTRUCTION_STEPS, AMBIENT_RADIUS = 8, 14  # in the same pixels
Levels = dict[int, Tensor]


def compute_log_contrast(band: Tensor) -> Tensor:
    """Return the logarithm of a band's local magnitude, at half the band's size."""
    return downsample(band.abs()).add_(1e-3).log_()


def compute_well_exposedness(luma: Tensor) -> Tensor:
    """Return Mertens et al.'s weight of each luma on 0..1: 1 at mid-grey, 0.04 at either end."""
    return ((luma - 0.5).square() / (-2 * 0.2**2)).exp()


@dataclass
class FramePyramids:
    """The pyramids of some frames."""

    G: Levels  # the Gaussian pyramid, from level 1
    L: Levels  # the Laplacian pyramid, from level 1
    contrast: Levels  # from level 1: `compute_log_contrast` of the next finer band
    pixel_contrast: Tensor | None  # focus only: the same for the frame's own finest band

    @classmethod
    def from_lumas(cls, lumas: Tensor, halvings: int, depth: int, task: str) -> "FramePyramids":
        """Analyse (K, ..., H, W) lumas on 0..1, after downsampling them `halvings` times."""
        copies = build_gaussian_pyramid(lumas, halvings)
        G, L = build_pyramids(copies[-1], depth)
        contrast = {level: compute_log_contrast(L[level - 1]) for level in range(1, depth + 1)}
        pixel_contrast = None
        if task == "focus":
            pixel_contrast = compute_log_contrast(lumas - upsample([*copies, G[1]][1], lumas.shape))
        return cls(dict(enumerate(G[1:], 1)), dict(enumerate(L[1:], 1)), contrast, pixel_contrast)


@dataclass
class StackStatistics:
    """Sums and extremes over the frames of a stack, from level 1."""

    frame_count: int
    luma_sum: Levels
    max_luma: Levels
    min_luma: Levels
    max_contrast: Levels
    min_contrast: Levels
    well_exposedness_sum: Tensor  # at level 1

    @classmethod
    def from_frames(cls, frames: FramePyramids) -> "StackStatistics":
        """Reduce over the first axis."""
        G, contrast = frames.G.items(), frames.contrast.items()
        return cls(
            len(frames.G[1]),
            {level: x.sum(dim=0) for level, x in G},
            {level: x.amax(dim=0) for level, x in G},
            {level: x.amin(dim=0) for level, x in G},
            {level: x.amax(dim=0) for level, x in contrast},
            {level: x.amin(dim=0) for level, x in contrast},
            compute_well_exposedness(frames.G[1]).sum(dim=0),
        )

    def __add__(self, other: "StackStatistics") -> "StackStatistics":
        """Return the statistics of both sets of frames together."""
        return StackStatistics(
            self.frame_count + other.frame_count,
            {level: x + other.luma_sum[level] for level, x in self.luma_sum.items()},
            {level: x.maximum(other.max_luma[level]) for level, x in self.max_luma.items()},
            {level: x.minimum(other.min_luma[level]) for level, x in self.min_luma.items()},
            {level: x.maximum(other.max_contrast[level]) for level, x in self.max_contrast.items()},
            {level: x.minimum(other.min_contrast[level]) for level, x in self.min_contrast.items()},
            self.well_exposedness_sum + other.well_exposedness_sum,
        )

    def compute_disagreement(self) -> Tensor:
        """Return (..., 1, 1): 0 for equal frames, and 1 once they differ by 0.02 on average."""
        spread = self.max_luma[2] - self.min_luma[2]
        return (50 * spread.mean(dim=(-2, -1), keepdim=True)).clamp(max=1)


def compute_relative_contrast(frames: FramePyramids, stack: StackStatistics, level: int) -> Tensor:
    """Return each frame's log contrast minus the midpoint of the stack's extremes."""
    return frames.contrast[level] - stack.max_contrast[level].lerp(stack.min_contrast[level], 0.5)


def compute_relative_luma(frames: FramePyramids, stack: StackStatistics, level: int) -> Tensor:
    """Return each frame's luma minus the stack's mean."""
    return frames.G[level].sub(stack.luma_sum[level], alpha=1 / stack.frame_count)


def compute_backgrounds(G: Tensor) -> list[Tensor]:
    """Return the frames G, at FIRST_LEVEL, without narrow, and without wide, bright objects.

    Both reach one pixel past a step, where the frame itself is sharper than this level.
    """
    return [compute_opening(G, radius, margin=1) for radius in (NARROW_RADIUS, WIDE_RADIUS)]


def compute_terrain(G: Tensor) -> tuple[Tensor, Tensor]:
    """Return two backgrounds of G, at FIRST_LEVEL, that tell a hot object from a skyline.

    Against a cold sky, a treetop is as compact and as bright as a person. But it is no warmer than
    the large area that it is connected to, which is the first background. And a tree that stands
    alone is no warmer than the ambient level: that of the warmest large area nearby.
    """
    large_areas = compute_opening(G, TERRAIN_RADIUS)
    connected = compute_reconstruction(large_areas, compute_closing(G, 1), RECONSTRUCTION_STEPS)
    ambient = compute_dilation(large_areas, AMBIENT_RADIUS).maximum(G.mean((-2, -1), keepdim=True))
    return compute_dilation(connected, 1), ambient


def compress_height(height: Tensor) -> Tensor:
    """Map a difference of lumas to about ±3, with most of that range for the small ones."""
    x = 30 * height
    return (x + (x * x + 1).sqrt()).log()  # asinh, which PyTorch computes ten times as slowly


def compute_input_features(
    frames: FramePyramids, stack: StackStatistics, level: int, fine_features: Tensor
) -> Tensor:
    """Return the network's input, (images, features, h, w), each scaled to about ±1.

    `fine_features` holds the relative contrast of level 1 and any heights, at `level`'s size.
    """
    G, contrast = frames.G[level], frames.contrast[level]
    band = mean_band = torch.zeros_like(G)
    if level + 1 in stack.luma_sum:  # the base has no band
        band, coarser_sum = frames.L[level], upsample(stack.luma_sum[level + 1], G.shape)
        mean_band = (stack.luma_sum[level] - coarser_sum) / stack.frame_count
    planes = [
        G * 3 - 1.5,
        compute_relative_luma(frames, stack, level) * 5,
        (G - stack.max_luma[level]) * 3,
        band * 10,
        contrast * 0.6 + 2.7,
        (contrast - stack.max_contrast[level]) * 1.5,
        compute_relative_contrast(frames, stack, level) * 3,
        fine_features[0] * 3,
        (G - stack.min_luma[level]) * 3,
        (band - mean_band) * 30,
        *fine_features[1:],
    ]
    return torch.stack(planes, dim=-1).flatten(0, -4).movedim(-1, 1)
