"""The learned fusion rule: how much each frame counts, at each pyramid level and pixel.

The rule sees one frame at a time, beside statistics of the whole stack. It therefore takes any
number of frames, in any order, and needs only one of them in memory.

Each task has a U-Net of its own, which learns a correction to a classical rule: the pixel maximum
for infrared and medical images, well-exposedness for brackets, and sharpness for focus stacks.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from transfuse.learned_pyramid import features
from transfuse.learned_pyramid.features import FIRST_LEVEL, FramePyramids, StackStatistics
from transfuse.learned_pyramid.morphology import compute_closing
from transfuse.learned_pyramid.pyramid import (
    build_gaussian_pyramid,
    downsample,
    upsample,
    upsample_levels,
)
from transfuse.learned_pyramid.unet import UNet

MAX_LOG_GAIN = 1.5  # the rule may scale a band by 0.22 to 4.5
# The channels of the U-Net's finest output. Each coarser level has a logit and then a log gain,
# except for the base. The focus rule has no gains, and only multimodal rules have those from
# FLOOR on, which end in one PEAK_SCALES channel for each background after the first.
LOGIT, COEFFICIENTS, FINE_GAIN, GAIN = 0, slice(1, 9), 9, 10
FLOOR, COMPRESSION, PEAK_GAIN, PEAK_SCALES = 11, 12, 13, 14
MAX_PEAK_GAIN = 8
MAX_FOCUS_OCTAVES = 4  # the frames of a focus stack are equally bright, and gain nothing from more


class ToneMaps(NamedTuple):
    """Parameters of the multimodal rules' pointwise terms, (K, ..., h, w) at FIRST_LEVEL."""

    peak_threshold: Tensor  # see fusion.compute_peaks
    peak_gain: Tensor
    compression: Tensor  # see fusion.finish_multimodal, which takes the mean over the frames
    floor_logit: Tensor


@dataclass
class Prediction:
    """The rule's output for K frames. Each list runs from the finest band to the base."""

    z: list[Tensor]  # logits, (K, ..., h, w)
    s: list[Tensor]  # log gains, shaped like the logits; empty for focus
    tone: ToneMaps | None = None  # multimodal only


class TaskRule(nn.Module):
    """What the four tasks' rules share. `LearnedRule` explains the arguments."""

    def __init__(
        self,
        task: str,
        finest_outputs: int,
        widths: list[int],
        halvings: int,
        base_octaves: int,
        height_count: int = 0,
    ) -> None:
        super().__init__()
        self.task, self.halvings, self.base_octaves = task, halvings, base_octaves
        self.depth, self.has_gain = FIRST_LEVEL + len(widths) - 1, finest_outputs > GAIN
        self.finest_map_level = halvings + 1  # how often the finest map is smaller than the frame
        outputs = [finest_outputs, *[1 + self.has_gain] * (len(widths) - 2), 1]
        inputs = features.FEATURE_COUNT + height_count
        self.unet = UNet(widths, inputs, outputs, conditions=2 if task == "infrared" else 1)
        for name, parameter in self.unet.named_parameters():
            if ".head." in name:
                parameter.data *= 0.1  # so that training starts near the classical rule

    def analyse_frames(self, lumas: Tensor) -> FramePyramids:
        """Return the pyramids that the rule needs of (K, ..., H, W) lumas on 0..1."""
        return FramePyramids.from_lumas(lumas, self.halvings, self.depth, self.task)

    def forward(
        self, frames: FramePyramids, stack: StackStatistics, first_index: int = 0
    ) -> Prediction:
        """Predict for some consecutive frames of a stack, of which the first has `first_index`."""
        return self.predict_weights(frames, stack, first_index, [])[0]

    def predict_weights(
        self,
        frames: FramePyramids,
        stack: StackStatistics,
        first_index: int,
        heights: list[Tensor],
    ) -> tuple[Prediction, Tensor]:
        """Return the logits and gains, and all channels of the U-Net's finest output."""
        contrast = features.compute_relative_contrast(frames, stack, 1)
        fine_features = torch.stack([downsample(contrast), *heights])
        outputs = self.run_unet(frames, stack, fine_features, first_index)

        # Levels 0 and 1 are too large for convolutions. Their logits are linear in three features
        # of level 1, with coefficients that the U-Net sets at each position.
        coefficients = upsample(outputs[0][COEFFICIENTS], contrast.shape)
        offset, per_contrast, per_luma, per_band = coefficients.chunk(4)
        fine = offset.addcmul(per_contrast, contrast)
        fine.addcmul_(per_luma, features.compute_relative_luma(frames, stack, 1), value=10)
        fine.addcmul_(per_band, frames.L[1], value=100)
        z = [*fine, *(output[LOGIT] for output in outputs)]
        if not self.has_gain:
            return Prediction(z, []), outputs[0]

        limit = MAX_LOG_GAIN * stack.compute_disagreement()  # equal frames get no gain
        gains = outputs[0][FINE_GAIN], outputs[0][GAIN], *(output[1] for output in outputs[1:-1])
        fine_s, *s = (limit * gain.tanh() for gain in gains)
        fine_s = upsample(fine_s, contrast.shape)
        return Prediction(z, [fine_s, fine_s, *s, torch.zeros_like(z[-1])]), outputs[0]

    def run_unet(
        self, frames: FramePyramids, stack: StackStatistics, fine: Tensor, first_index: int
    ) -> list[Tensor]:
        """Return (outputs, K, ..., h, w) for each level. Only the U-Net need be on its device."""
        device, batch_shape = next(self.parameters()).device, fine.shape[1:-2]
        indices = torch.arange(first_index, first_index + batch_shape[0], device=device)
        is_thermal = (indices == 0) & (self.task == "infrared")
        condition_ids = is_thermal.long()[:, None].expand(-1, batch_shape[1:].numel()).flatten()
        inputs: list[Tensor] = []
        for level in range(FIRST_LEVEL, self.depth + 1):
            fine = downsample(fine) if inputs else fine
            inputs.append(features.compute_input_features(frames, stack, level, fine).to(device))
        outputs = self.unet(inputs, condition_ids)
        return [x.to(fine.device).movedim(1, 0).unflatten(1, batch_shape) for x in outputs]


class MultimodalRule(TaskRule):
    """Infrared and medical images, whose pixel maximum is blended in as one more frame."""

    def __init__(self, task: str, widths: list[int], halvings: int, base_octaves: int) -> None:
        scale_count, height_count = (2, 5) if task == "infrared" else (1, 3)
        outputs = PEAK_SCALES + scale_count
        super().__init__(task, outputs, widths, halvings, base_octaves, height_count)
        self.maximum_logits = nn.Parameter(torch.full((self.depth + 1,), 1.5))  # one for each level
        self.headroom = nn.Buffer(torch.tensor(0.25))  # see fusion.finish_multimodal
        self.max_amplification = nn.Buffer(torch.tensor(4.0 if task == "infrared" else 1.0))
        self.unet.get_parameter("0.head.bias").data[FLOOR:PEAK_SCALES] = torch.tensor([2, -3, -3])

    def forward(
        self, frames: FramePyramids, stack: StackStatistics, first_index: int = 0
    ) -> Prediction:
        G = frames.G[FIRST_LEVEL]
        threshold, *backgrounds = features.compute_backgrounds(G)
        heights = [G - threshold, G - backgrounds[0], compute_closing(G, 2) - G]
        if self.task == "infrared":
            connected, ambient = features.compute_terrain(G)
            backgrounds.append(connected)
            heights += [G - connected, G - ambient]
        heights = list(map(features.compress_height, heights))
        prediction, output = self.predict_weights(frames, stack, first_index, heights)
        compression, peak_gain, *peak_scales = output[COMPRESSION:].sigmoid()
        for background, scale in zip(backgrounds, peak_scales, strict=True):
            threshold = threshold.lerp(background, scale)
        limit = stack.compute_disagreement()
        peak_gain = MAX_PEAK_GAIN * limit * peak_gain
        tone = ToneMaps(threshold, peak_gain, limit * compression, output[FLOOR])
        return replace(prediction, tone=tone)


class ExposureRule(TaskRule):
    """Brackets, whose logits start from the weights of Mertens et al.'s exposure fusion."""

    def __init__(self, widths: list[int], halvings: int, base_octaves: int) -> None:
        super().__init__("exposure", GAIN + 1, widths, halvings, base_octaves)
        self.prior_weights = nn.Parameter(torch.ones(self.depth + 1))  # one for each level
        self.shadow_lift = nn.Parameter(torch.tensor(0.5))  # see fusion.finish_bracket
        self.headroom = nn.Buffer(torch.tensor(0.5))
        self.near_white = nn.Buffer(torch.tensor(0.9))

    def forward(
        self, frames: FramePyramids, stack: StackStatistics, first_index: int = 0
    ) -> Prediction:
        prediction = super().forward(frames, stack, first_index)
        weights = features.compute_well_exposedness(frames.G[1]) / stack.well_exposedness_sum
        priors = [x.log() for x in build_gaussian_pyramid(weights, self.depth - 1)]
        terms = zip(prediction.z, self.prior_weights.to(weights), [priors[0], *priors], strict=True)
        return Prediction(
            [z_l.addcmul(weight, prior) for z_l, weight, prior in terms], prediction.s
        )


class FocusRule(TaskRule):
    """Focus stacks, whose logits start from the frames' sharpness."""

    def __init__(self, widths: list[int], halvings: int, base_octaves: int) -> None:
        super().__init__("focus", FINE_GAIN, widths, halvings, base_octaves)
        self.prior_weights = nn.Parameter(torch.tensor([16.0, 4.0, 3.0]))
        self.finest_map_level = 1

    def forward(
        self, frames: FramePyramids, stack: StackStatistics, first_index: int = 0
    ) -> Prediction:
        pixel_contrast = frames.pixel_contrast
        assert pixel_contrast is not None
        per_pixel_contrast, per_edge, scale = self.prior_weights.to(pixel_contrast)
        z = [scale * z_l for z_l in super().forward(frames, stack, first_index).z]
        # A hair that is too thin for the downsampled copy still shows in the frame's finest band.
        z[0] = upsample_levels(z[0], pixel_contrast.shape, self.halvings)
        z[0] = z[0].addcmul(per_pixel_contrast, pixel_contrast)
        # A wide blur spreads into blank areas, where it looks like coarse detail. So the coarse
        # levels favour the frame that has the sharpest edges nearby.
        edges = build_gaussian_pyramid((4 * frames.contrast[2]).exp(), self.depth - 2)
        for level in range(3, self.depth + 1):
            wide = min(max(level, 5), self.depth)
            nearby = upsample_levels(edges[wide - 2].log(), z[level].shape, wide - level)
            z[level] = z[level].addcmul(per_edge, nearby)
        return Prediction(z, [])


class LearnedRule(nn.Module):
    """One `TaskRule` for each task.

    fine, coarse: the width of each U-Net's finest level, and of its others.
    levels: how many levels each U-Net has.
    focus_coarse, focus_levels: the same for focus, where a narrower network loses thin structures.
    halvings: how often a frame is downsampled before the rule analyses it, at every image size.
    base_octaves: see `pyramid.weight_base`.
    """

    def __init__(
        self,
        fine: int = 16,
        coarse: int = 16,
        levels: int = 4,
        focus_coarse: int = 32,
        focus_levels: int = 5,
        halvings: int = 1,
        base_octaves: int = 6,
    ) -> None:
        super().__init__()
        options = [fine] + [coarse] * (levels - 1), halvings, base_octaves
        self.infrared = MultimodalRule("infrared", *options)
        self.medical = MultimodalRule("medical", *options)
        self.exposure = ExposureRule(*options)
        focus_widths = [fine] + [focus_coarse] * (focus_levels - 1)
        self.focus = FocusRule(focus_widths, halvings, min(base_octaves, MAX_FOCUS_OCTAVES))

    def get_rule(self, task: str) -> TaskRule:
        """Return the rule for one of `TASKS`."""
        rule: TaskRule = getattr(self, task)
        return rule
