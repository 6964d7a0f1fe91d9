"""Colour handling around a grey-scale fusion: both papers fuse the luma and restore the chroma."""

from collections.abc import Sequence

import torch
from torch import Tensor


def compute_luma(image: Tensor) -> Tensor:
    """Return the BT.601 luma, (B, 1, H, W), of a grey or RGB image, (B, 1 or 3, H, W)."""
    if image.shape[1] == 1:
        return image
    red, green, blue = image.split(1, dim=1)
    return 0.299 * red + 0.587 * green + 0.114 * blue


def restore_colour(luma: Tensor, images: Sequence[Tensor]) -> Tensor:
    """Add the chroma of the source `images`, each (B, 1 or 3, H, W), to a fused `luma`.

    `luma` is (B, 1, H, W) and is clamped to 0..1. The result is on 0..1, with three channels if
    any image has three. Each image's chroma (RGB minus luma) is weighted by its own magnitude, so
    a grey image contributes none. Chroma that would leave 0..1 is scaled down, because clipping
    single channels would change the hue.
    """
    luma = luma.clamp(0, 1)
    chromas = [image - compute_luma(image) for image in images if image.shape[1] == 3]
    if not chromas:
        return luma
    epsilon = torch.finfo(luma.dtype).eps
    chroma = torch.stack(chromas)  # (K, B, 3, H, W)
    weight = chroma[:, :, :1].abs() + chroma[:, :, 2:].abs()  # |R - Y| + |B - Y|
    chroma = (weight * chroma).sum(dim=0) / weight.sum(dim=0).clamp_min(epsilon)
    upper_room, lower_room = 1 - luma + epsilon, luma + epsilon
    upper_scale = upper_room / chroma.amax(dim=1, keepdim=True).maximum(upper_room)
    lower_scale = lower_room / (-chroma.amin(dim=1, keepdim=True)).maximum(lower_room)
    return (luma + chroma * upper_scale.minimum(lower_scale)).clamp(0, 1)
