"""From focus measures to a decision map, which holds the index of the frame chosen at each pixel.

All maps are (B, 1, H, W). The paper (Tian et al. 2023) has two frames, Eq. (9) and morphology. The
extension to more frames, the margin, subsampling and boundary refinement are ours.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from transfuse.core import filters, morphology

DISK_RADIUS = 5  # of the morphological opening, in pixels, for two frames
CONFIDENT_MARGIN = 0.2  # a region whose mean margin exceeds this is kept at any size
PRIOR_LOG_ODDS = 1.75  # in favour of the unrefined decision, far from its boundaries
PRIOR_SIGMA = 8  # of the Gaussian that softens the unrefined decision, in pixels
SUBSAMPLING_THRESHOLDS = (2_000_000, 3_000_000)  # pixels; above them the step is 2, and 3


class ImageOperations(NamedTuple):
    """The filters that this module calls. `fuse` passes OpenCV's, which are faster on a CPU."""

    filter_separable: Callable[[Tensor, Tensor, Tensor], Tensor] = filters.filter_separable
    open_mask: Callable[[Tensor, int], Tensor] = morphology.open_mask
    label_components: Callable[[Tensor], Tensor] = morphology.label_components
    fill_from_nearest: Callable[[Tensor, Tensor], Tensor] = morphology.fill_from_nearest


TORCH_OPERATIONS = ImageOperations()


def compute_decision_map(measures: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
    """Eq. (9) for two or more frames. Return the sharpest frame's index (int16) and its margin.

    Ties go to the first frame. The margin over the other frames' mean runs from 0, where all are
    equally sharp, to 1, where the others have no detail. Measures are consumed one at a time.
    """
    remaining = iter(measures)
    best = total = next(remaining)
    decision = torch.zeros_like(best, dtype=torch.int16)
    for index, measure in enumerate(remaining, 1):
        decision = decision.masked_fill(measure > best, index)
        best, total = best.maximum(measure), total + measure
    others_mean = (total - best) / index
    return decision, (best - others_mean) / (best + others_mean + 1e-20)


def remove_small_regions(
    decision: Tensor,
    frame_count: int = 2,
    area: float = 0.01,
    margin: Tensor | None = None,
    operations: ImageOperations = TORCH_OPERATIONS,
    *,
    step: int = 1,
) -> Tensor:
    """The paper's morphology: remove thin regions, and those under `area` times the image area.

    Removed pixels join the nearest remaining region. Opening each frame's region also closes the
    others', so no frame is favoured. Given `margin`, confident regions are kept at any size.
    `step` is the sampling step of a subsampled map.
    """
    scale = 2 / frame_count  # the more frames, the thinner the slice that each has in focus
    disk_radius = round(scale_radius(DISK_RADIUS, step) * scale)
    pixel_count = decision.shape[-2] * decision.shape[-1]
    min_area = area * pixel_count * scale**2

    def sum_over_region(values: Tensor, labels: Tensor) -> Tensor:
        sums = values.new_zeros(labels.shape[0], pixel_count + 1)
        return sums.scatter_add_(1, labels, values).gather(1, labels)

    valid = torch.zeros_like(decision, dtype=torch.bool)
    for index in range(frame_count):
        opened = operations.open_mask(decision == index, disk_radius)
        labels = operations.label_components(opened).flatten(1)  # (B, HW)
        keep = sum_over_region(opened.flatten(1).int(), labels) >= min_area
        if margin is not None:
            keep |= sum_over_region(margin.flatten(1).float() - CONFIDENT_MARGIN, labels) > 0
        valid |= opened & keep.view_as(opened)
    return operations.fill_from_nearest(decision, valid)


def get_sampling_step(height: int, width: int) -> int:
    """Return n such that focus is measured on every n-th row and column of an image of this size.

    Sampling, unlike averaging, keeps the contrast of the finest detail, which is what separates
    sharp from nearly sharp.
    """
    return 1 + sum(height * width > threshold for threshold in SUBSAMPLING_THRESHOLDS)


def scale_radius(radius: int, step: int) -> int:
    """Reduce a radius, in samples, so that it spans no more of the image than it does at step 2.

    A wider window would blur the decision's boundaries, and a wider disk would remove thin objects.
    """
    return max(1, round(radius * min(1, 2 / step)))


def upsample_map(x: Tensor, step: int, height: int, width: int) -> Tensor:
    """Repeat each pixel of a subsampled map `step` times along both axes, and crop to the size."""
    return torch.stack([x] * step, -1).flatten(-2).repeat_interleave(step, -2)[..., :height, :width]


def compute_refinement_score(
    luma: Tensor, mask: Tensor, operations: ImageOperations = TORCH_OPERATIONS
) -> Tensor:
    """Score a frame by its finest detail, with the boolean `mask` of its region as a prior.

    `luma` is on 0..1. The refined decision is the frame with the highest score. The focus window is
    wide, so a sharp object's region extends past its outline. Near a boundary the priors are equal
    and local detail decides; far from it the prior outweighs noise.
    """

    def blur(image: Tensor, sigma: float) -> Tensor:
        kernel = filters.build_gaussian_kernel(sigma, round(4 * sigma), image)
        return operations.filter_separable(image, kernel, kernel)

    denoised = blur(luma, 0.7)
    second_difference, identity = luma.new_tensor([1, -2, 1]), luma.new_ones(1)
    d_xx = operations.filter_separable(denoised, second_difference, identity)
    d_yy = operations.filter_separable(denoised, identity, second_difference)
    detail = blur((d_xx + d_yy).abs(), 2) + 1e-3  # the offset lets the prior decide flat regions
    return detail * (PRIOR_LOG_ODDS * blur(mask.to(luma.dtype), PRIOR_SIGMA)).exp()


def feather_weight_map(weight: Tensor, operations: ImageOperations = TORCH_OPERATIONS) -> Tensor:
    """Smooth a weight map over 3x3 pixels. Away from a boundary it stays exactly 0 or 1."""
    kernel = weight.new_tensor([0.25, 0.5, 0.25])
    return operations.filter_separable(weight, kernel, kernel)
