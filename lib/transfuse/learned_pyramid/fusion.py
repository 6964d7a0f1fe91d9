"""The default method: blend the frames' Laplacian pyramids by the weight maps of a learned rule.

These functions take whole images, and training calls them. methods/learned_pyramid.py computes
the same image from one frame at a time, at every size.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from transfuse.core.colour import compute_luma, restore_colour
from transfuse.learned_pyramid import pyramid
from transfuse.learned_pyramid.clamping import clamp_result
from transfuse.learned_pyramid.features import FIRST_LEVEL, StackStatistics
from transfuse.learned_pyramid.model import (
    ExposureRule,
    LearnedRule,
    MultimodalRule,
    TaskRule,
)

HIGHLIGHT_LEVEL = 0.55  # lumas above this may be compressed


def fuse_lumas(network: LearnedRule, X: Tensor, task: str) -> tuple[Tensor, list[Tensor]]:
    """Fuse K frames' lumas X, (K, ..., H, W) on 0..1, into (..., H, W).

    Also returns the weight maps W, finest first. For infrared and medical images they have one more
    entry along their first axis, which belongs to the pixel maximum.
    """
    rule = network.get_rule(task)
    frames = rule.analyse_frames(X)
    prediction = rule(frames, StackStatistics.from_frames(frames))
    z, s, sources, brightest = prediction.z, prediction.s, X, X.amax(dim=0)
    if isinstance(rule, MultimodalRule):
        sources = torch.cat([X, brightest[None]])
        z = list(map(append_constant_frame, z, rule.maximum_logits.to(X)))
        s = [append_constant_frame(s_l, X.new_zeros(())) for s_l in s]
    W = [z_l.softmax(dim=0) for z_l in z]
    if s:
        W = [W_l * s_l.exp() for W_l, s_l in zip(W, s, strict=True)]
    F = blend_frames(rule, sources, W)
    if isinstance(rule, ExposureRule):
        return finish_bracket(rule, F, X.amin(dim=0), brightest), W
    if not isinstance(rule, MultimodalRule):
        return F.clamp(X.amin(dim=0), brightest), W

    def upsample_tone(maps: Tensor) -> Tensor:
        return pyramid.upsample_levels(maps, X.shape, rule.halvings + FIRST_LEVEL)

    assert prediction.tone is not None
    tone = prediction.tone
    threshold, gain = upsample_tone(tone.peak_threshold), upsample_tone(tone.peak_gain)
    F = F + compute_peaks(X, threshold, gain).sum(dim=0)
    compression = upsample_tone(tone.compression.mean(dim=0))
    floor = upsample_tone(tone.floor_logit.mean(dim=0).sigmoid())
    return finish_multimodal(rule, F, X.amin(dim=0), brightest, X.sum(dim=0), compression, floor), W


def append_constant_frame(maps: Tensor, value: Tensor) -> Tensor:
    """Extend (K, ..., h, w) maps by one that holds the scalar `value` everywhere."""
    return torch.cat([maps, value.expand_as(maps[:1])])


def blend_frames(rule: TaskRule, X: Tensor, W: list[Tensor]) -> Tensor:
    """Return the sum of the bands of the frames X, (K, ..., H, W), each times its weight map.

    The bands from the rule's level 1 on form a Laplacian pyramid. All finer detail is one band D.
    """
    levels = rule.halvings + 1
    small = pyramid.build_gaussian_pyramid(X, levels)[-1]
    D = X - pyramid.upsample_levels(small, X.shape, levels)
    L = pyramid.build_pyramids(small, rule.depth - 1)[1]
    blend = pyramid.blend_stacked_pyramids(L, W[1:], rule.base_octaves)
    coarse = pyramid.upsample_levels(blend, X.shape, levels)
    return coarse + (pyramid.upsample_levels(W[0], X.shape, rule.finest_map_level) * D).sum(dim=0)


def compute_peaks(X: Tensor, threshold: Tensor, gain: Tensor) -> Tensor:
    """Return what X has above its local background `threshold`, times `gain`.

    Unlike an amplified band, this adds no dark surround to an object, and no rim to a skyline.
    """
    return gain * (X - threshold).relu_()


def leave_headroom(luma: Tensor, headroom: Tensor) -> Tensor:
    """Return the level that leaves the fraction `headroom` of the way from `luma` to white free."""
    headroom = headroom.to(luma)
    return (headroom * luma).add_(1 - headroom)


def finish_bracket(rule: ExposureRule, F: Tensor, darkest: Tensor, brightest: Tensor) -> Tensor:
    """Lift the shadows of a bracket's blend F, and clamp it. All tensors are (..., H, W).

    Shadows move towards the frames' pixel maximum. That depends on the pixel alone, so it adds no
    halo. Above `rule.near_white`, the fraction `rule.headroom` of the distance from their minimum
    to white stays free.
    """
    F = F.lerp(brightest, rule.shadow_lift.to(F) * (1 - brightest))
    unclipped = leave_headroom(darkest, rule.headroom).maximum(rule.near_white.to(F))
    return F.clamp(darkest, brightest.minimum(unclipped))


def finish_multimodal(
    rule: MultimodalRule,
    F: Tensor,
    darkest: Tensor,
    brightest: Tensor,
    total: Tensor,
    compression: Tensor,
    floor: Tensor,
) -> Tensor:
    """Compress the highlights of the blend F, and clamp it. All tensors are (..., H, W).

    Nothing can stand out against white, so highlights lose the fraction `compression`. The result
    stays above the frames' pixel minimum, and above the fraction `floor` of their maximum. It stays
    below a multiple of their `total`, and leaves `rule.headroom` of the distance to white free.
    """
    F = F.addcmul(compression, (brightest - HIGHLIGHT_LEVEL).relu_(), value=-1)
    upper = leave_headroom(brightest, rule.headroom).minimum(rule.max_amplification.to(F) * total)
    is_training = rule.training and rule.task == "infrared"
    return clamp_result(F, darkest.maximum(floor * brightest), upper, is_training)


def fuse_images(network: LearnedRule, images: Sequence[Tensor], task: str) -> Tensor:
    """Fuse grey or RGB images, each (B, 1 or 3, H, W) on 0..1, into (B, 1 or 3, H, W)."""
    X = torch.stack([compute_luma(image) for image in images])
    if task == "focus":  # each colour is blended by the luma's weight maps
        channels = torch.stack(torch.broadcast_tensors(*images))
        F = blend_frames(network.focus, channels, fuse_lumas(network, X, task)[1])
        return F.clamp(channels.amin(dim=0), channels.amax(dim=0))
    if task == "medical":
        F = fuse_lumas(network, raise_false_colour(images, X), task)[0].minimum(X.sum(dim=0))
    else:
        F = fuse_lumas(network, X, task)[0]
    return restore_colour(F, images)


def raise_false_colour(images: Sequence[Tensor], X: Tensor) -> Tensor:
    """Raise the luma of each scan in false colour to that of the grey scans, where it is lower.

    Such a scan's values are in its hues, and its palette's dark parts would look like anatomy.
    X holds the images' lumas, (K, B, 1, H, W). The test for colour is `image.luma.has_colour`'s.
    """

    def has_colour(image: Tensor) -> Tensor:
        chroma = (image - image.roll(1, dims=1))[:, 1:].abs().sum(dim=1, keepdim=True)
        axes = (1, 2, 3)
        return chroma.amax(axes) > 0.1 * (image.amax(axes) - image.amin(axes))

    is_coloured = torch.stack([has_colour(image) for image in images])[..., None, None, None]
    return X.maximum(is_coloured * (X * ~is_coloured).amax(dim=0))
