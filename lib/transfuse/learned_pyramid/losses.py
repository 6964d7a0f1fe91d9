"""The differentiable terms of the learned rule's loss. 09_learned_pyramid gives their equations.

`fused` is (B, H, W), and `frames` is (K, B, H, W): K frames of each of B scenes, on 0..1.
Each function returns a scalar, which is the mean over the scenes.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from transfuse.learned_pyramid.morphology import compute_closing, compute_dilation, compute_opening
from transfuse.learned_pyramid.pyramid import build_pyramids, downsample

RIM_TOLERANCE = 1 / 255  # a rim of up to one grey level costs nothing


def compute_sobel(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the horizontal and the vertical Sobel gradient of (..., H, W), each (H - 2, W - 2)."""
    smoothed = x[..., :-2, :] + 2 * x[..., 1:-1, :] + x[..., 2:, :]
    steps = x[..., 2:, :] - x[..., :-2, :]
    horizontal = smoothed[..., 2:] - smoothed[..., :-2]
    return horizontal, steps[..., :-2] + 2 * steps[..., 1:-1] + steps[..., 2:]


def compute_edge_loss(fused: Tensor, frames: Tensor, weights: Tensor | None = None) -> Tensor:
    """Return the fraction of edge strength and direction that is lost: a smooth 1 - Q_AB/F.

    `weights`, which broadcasts to `frames`, says how much each of their pixels counts.
    """
    (fx, fy), (sx, sy) = compute_sobel(fused), compute_sobel(frames)
    g_f, g = (fx * fx + fy * fy + 1e-5).sqrt(), (sx * sx + sy * sy + 1e-5).sqrt()
    gap = (g - g_f).abs()
    strength = 1 - 2 * gap / (g + g_f + gap)  # the smaller of the two over the larger
    sine = (fx * (sy / g) - fy * (sx / g)).abs() / g_f  # of the angle between them
    retained = torch.sigmoid(10 * (strength - 0.6)) * torch.sigmoid(12 * (0.3 - sine))
    magnitude = (g - math.sqrt(1e-5)) * (1 if weights is None else weights[..., 1:-1, 1:-1])
    return 1 - ((retained * magnitude).sum((0, 2, 3)) / (magnitude.sum((0, 2, 3)) + 1)).mean()


def compute_reference_loss(
    fused: Tensor, reference: Tensor, weights: Tensor | float = 1, masking: float = 100
) -> Tensor:
    """Return the L1 distance from a (B, H, W) reference image, summed over five bands and a base.

    Noise in a sky is more visible than a stronger edge, so a difference is divided by 1 + `masking`
    times the reference's local contrast. `weights`, (B, H, W), says how much each pixel counts.
    """
    differences, bands = build_pyramids(fused - reference, 5)[1], build_pyramids(reference, 5)[1]
    weights, total = torch.ones_like(reference) * weights, fused.new_zeros(())
    for difference, band in zip(differences[:-1], bands, strict=False):
        weights = downsample(weights)
        visibility = weights / (1 + masking * downsample(band.abs()))
        error = F.avg_pool2d(difference.abs(), 2, ceil_mode=True)
        total = total + (visibility * error).mean()
    return total + (weights * differences[-1].abs()).mean()


def compute_halo_loss(fused: Tensor, frames: Tensor) -> Tensor:
    """Return the contrast between pairs of pixels that look alike in every frame.

    Two pixels of one sky should stay alike, however far apart they are. The pairs are 2 to 128
    pixels apart, vertically and horizontally, and only contrast beyond the frames' own counts.
    """
    total = fused.new_zeros(())
    for offsets in ((1, 3), (4, 10, 32)):  # at half, and then at a quarter of the size
        fused, frames = F.avg_pool2d(fused, 2), F.avg_pool2d(frames, 2)
        for offset in (n for n in offsets if n < min(fused.shape[-2:])):
            for axis in (-2, -1):
                length = fused.shape[axis] - offset
                in_result, in_frames = (
                    (x.narrow(axis, offset, length) - x.narrow(axis, 0, length)).abs()
                    for x in (fused, frames)
                )
                largest = in_frames.amax(dim=0)
                total = total + ((in_result - largest).relu() * (-largest / 0.04).exp()).mean()
    return total


def compute_seam_loss(fused: Tensor, frames: Tensor) -> Tensor:
    """Return how far the result's slopes exceed 1.2 times the steepest frame's slope nearby."""

    def measure_slope(x: Tensor) -> Tensor:
        horizontal, vertical = compute_sobel(downsample(downsample(x)))
        return (horizontal.square() + vertical.square() + 1e-6).sqrt()

    steepest = compute_dilation(measure_slope(frames).amax(dim=0), 1)
    return (measure_slope(fused) - 1.2 * steepest - 0.01).relu().mean()


def compute_rim_loss(
    fused: Tensor, frames: Tensor, exempt: Tensor | float = 0, *, is_scan: bool = False
) -> Tensor:
    """Return how far the result leaves the pixel maximum by more than compact features explain.

    It may hold the bright and the dark features of all frames, up to 26 pixels wide, on top of the
    brightest background. A skyline is no such feature. A pixel may be brighter by `exempt`.

    In a scan, any darkening of even tissue looks like a finding. So if `is_scan`, no dark feature
    is allowed, and a pixel counts less where the brightest frame has texture that hides the error.
    """
    brightest, frames = F.avg_pool2d(frames.amax(dim=0), 2), F.avg_pool2d(frames, 2)
    opened, closed = compute_opening(frames, 6), compute_closing(frames, 6)
    upper = brightest.maximum(opened.amax(dim=0) + (frames - opened).sum(dim=0))
    lower = brightest if is_scan else closed.amax(dim=0) - (closed - frames).sum(dim=0)
    too_bright, too_dark = F.avg_pool2d(fused - exempt, 2) - upper, lower - F.avg_pool2d(fused, 2)
    rims = (too_bright - RIM_TOLERANCE).relu() + (too_dark - RIM_TOLERANCE).relu()
    if is_scan:
        texture = (closed - opened).gather(0, frames.max(dim=0, keepdim=True).indices)[0]
        rims = rims * (-25 * texture).exp().clamp(min=0.004)
    return rims.mean()


def compute_masked_mean(x: Tensor, mask: Tensor) -> Tensor:
    """Average scene by scene, so that splitting a batch changes nothing. An empty scene gives 0."""
    return ((x * mask).flatten(1).sum(dim=1) / mask.flatten(1).sum(dim=1).clamp(min=1)).mean()


def compute_spot_loss(change: Tensor, spots: Tensor, cell_size: int) -> Tensor:
    """Compare the `change` of the result with the `spots` that caused it. Both are (B, H, W).

    There is at most one spot in each square of `cell_size` pixels. Its retention is the fraction
    of its contrast that reaches the result. From 0.9 to 1.2 that costs nothing.
    """

    def average_cells(x: Tensor) -> Tensor:
        return F.avg_pool2d(x, cell_size)

    variance = average_cells(spots * spots) - average_cells(spots).square()
    covariance = average_cells(spots * change) - average_cells(spots) * average_cells(change)
    retention = covariance / (variance + 1e-7)
    cost = (0.9 - retention).relu().square() + 6 * (0.45 - retention).relu()
    return compute_masked_mean(cost + 0.3 * (retention - 1.2).relu().square(), variance > 4e-6)


def compute_heat_loss(fused: Tensor, frames: Tensor, kernels: Tensor) -> Tensor:
    """Return how far hot objects fall short of 70% of their contrast in the thermal `frames[0]`.

    The sum of an image times one of the `kernels`, (B, objects, H, W), is an object's contrast with
    its surroundings. No contrast need exceed 0.16, or the room between the surroundings and white.
    A dark silhouette in the pixel maximum is exempt if it is strong, or stronger than that room.
    Darkening the highlights around an object gains nothing, since it would shade a sky.
    """

    def sum_weighted_pixels(weights: Tensor, x: Tensor) -> Tensor:
        return (weights.flatten(2) @ x.flatten(1)[..., None])[..., 0]

    brightest, bodies, rings = frames.amax(dim=0), kernels.relu(), (-kernels).relu()
    thermal, in_maximum = (
        sum_weighted_pixels(kernels, frames[0]),
        sum_weighted_pixels(kernels, brightest),
    )
    undarkened = fused.maximum(brightest * (brightest > 0.65))
    contrast = sum_weighted_pixels(bodies, fused) - sum_weighted_pixels(rings, undarkened)
    surroundings = sum_weighted_pixels(rings, brightest)
    room = 0.97 - surroundings
    target = (0.7 * thermal).clamp(max=0.16).minimum(room)
    shortfall = (1 - contrast / target.clamp(min=0.03)).relu()
    size = ((kernels > 0).sum(dim=(2, 3)) / 800).clamp(1, 6)  # the other terms grow with it too
    is_counted = (target > 0.03) & (-in_maximum < room.clamp(max=0.3))
    return (size * shortfall.log1p() * is_counted).mean()


def compute_clipping_loss(fused: Tensor, source: Tensor) -> Tensor:
    """Penalise highlights above 0.82 that use over 45% of the room between `source` and white."""
    return (fused - (source + 0.45 * (1 - source)).clamp(min=0.82)).relu().mean()


def compute_shadow_loss(fused: Tensor, brightest: Tensor) -> Tensor:
    """Penalise shadows below 0.25 that have under 80% of the `brightest` frame's luma."""
    return ((0.8 * brightest).clamp(max=0.25) - fused).relu().mean()


def compute_detail_loss(fused: Tensor, frames: Tensor) -> Tensor:
    """Return the fraction of band 1's local magnitude that is missing, against the best frame."""

    def measure_detail(x: Tensor) -> Tensor:
        return downsample(build_pyramids(downsample(x), 1)[1][0].abs())

    best = measure_detail(frames).amax(dim=0)
    return ((0.8 * best - measure_detail(fused) - 0.001).relu() / (best + 0.005)).mean()
