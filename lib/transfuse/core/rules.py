"""Rules for combining the frames' feature maps: TransFuse, Section 3.4.

A rule maps a frame's features phi, (B, C, H, W), to its activity, (B, 1, H, W): a positive,
unnormalised weight at each pixel.
"""

from collections.abc import Callable, Iterable

import torch
import torch.nn.functional as F
from torch import Tensor

Activity = Callable[[Tensor], Tensor]


def compute_equal_activity(phi: Tensor) -> Tensor:
    """The mean rule: every frame has activity 1 at every pixel."""
    return torch.ones_like(phi[:, :1])


def compute_l1_activity(phi: Tensor) -> Tensor:
    """DenseFuse's rule: the L1 norm over the channels, averaged over 3x3 pixels.

    The small constant gives the frames equal weights where all their features are zero.
    """
    norm = phi.abs().sum(dim=1, keepdim=True)
    return F.avg_pool2d(norm, 3, stride=1, padding=1) + 1e-12


RULES: dict[str, Activity] = {"mean": compute_equal_activity, "l1": compute_l1_activity}


def blend_features(features: Iterable[Tensor], rule: Activity) -> Tensor:
    """Return phi_F = sum_k a_k phi_k / sum_k a_k, (B, C, H, W), where a_k = rule(phi_k).

    It is computed as a running mean, so only one frame's features are needed at a time.
    """
    frames = iter(features)
    phi_F = next(frames)
    sum_a = rule(phi_F)
    for phi in frames:
        a = rule(phi)
        sum_a = sum_a + a
        phi_F = phi_F.lerp(phi, a / sum_a)  # towards phi, by its fraction of the activity so far
    return phi_F
