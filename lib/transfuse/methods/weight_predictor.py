"""Running the learned rule on a stack of any length, with a few frames in memory at a time."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np
import torch
from numpy import ndarray as Array
from torch import Tensor

from transfuse.base.cache import CACHED_FRAME_COUNT, FrameCache
from transfuse.base.devices import set_inference_precision
from transfuse.image.stack import Stack
from transfuse.learned_pyramid.features import FramePyramids, StackStatistics
from transfuse.learned_pyramid.model import MultimodalRule, Prediction, TaskRule, ToneMaps

MAX_BATCH_PIXELS = 1_000_000  # a stack of fewer pixels goes through the network at once


class WeightPredictor:
    """The weight maps of `fusion.fuse_lumas`, frame by frame. `load_luma(k)` is (H, W) on 0..1.

    The constructor makes two passes over the stack: one for its statistics, and one for the
    denominators of the softmax. After that, each frame's maps can be computed alone.
    The first pass also raises `maximum`, if given, to the lumas' pixel maximum, in place.
    """

    def __init__(
        self,
        stack: Stack,
        load_luma: Callable[[int], Array],
        rule: TaskRule,
        maximum: Array | None = None,
    ) -> None:
        frame_count, device = len(stack), next(rule.parameters()).device
        is_small = frame_count * math.prod(stack.size) < MAX_BATCH_PIXELS
        self.batch_size = size = (
            frame_count if is_small and frame_count <= CACHED_FRAME_COUNT else 1
        )

        def analyse_batch(index: int) -> FramePyramids:
            lumas = [load_luma(k) for k in range(index * size, (index + 1) * size)]
            if maximum is not None:
                for luma in lumas:
                    np.maximum(maximum, luma, out=maximum)
            batch = np.stack(lumas) if size > 1 else lumas[0][None]
            return rule.analyse_frames(torch.from_numpy(batch))

        def predict_batch(index: int) -> Prediction:
            with set_inference_precision(device, use_bfloat16=False):
                return rule.forward(self.pyramids(index), statistics, index * size)

        self.pyramids, self.predictions = FrameCache(analyse_batch), FrameCache(predict_batch)
        batches = map(self.pyramids, [0] if size > 1 else stack.iterate_indices("measuring"))
        statistics = reduce(StackStatistics.__add__, map(StackStatistics.from_frames, batches))
        maximum = None  # it is complete, and the caller's to change

        # The pixel maximum of a multimodal stack takes part in the softmax with a constant logit.
        self.maximum_logits = (
            list(rule.maximum_logits.cpu()) if isinstance(rule, MultimodalRule) else []
        )
        self.log_sums = self.maximum_logits
        self.compression = self.floor_logit = torch.zeros(())  # multimodal: means over the frames
        for k in stack.iterate_indices("weighting"):
            z = self.get_logits(k)
            self.log_sums = list(map(torch.logaddexp, self.log_sums, z)) if self.log_sums else z
            if isinstance(rule, MultimodalRule):
                tone = self.get_tone_maps(k)
                self.compression = self.compression + tone.compression / frame_count
                self.floor_logit = self.floor_logit + tone.floor_logit / frame_count

    def get_pyramids(self, k: int) -> tuple[Tensor, list[Tensor]]:
        """Return level 1 of the copy of frame k that the rule analyses, and the bands from it."""
        frames, index = self.pyramids(k // self.batch_size), k % self.batch_size
        return frames.G[1][index], [band[index] for band in frames.L.values()]

    def get_logits(self, k: int) -> list[Tensor]:
        """Return frame k's z, finest first."""
        return [z[k % self.batch_size] for z in self.predictions(k // self.batch_size).z]

    def get_tone_maps(self, k: int) -> ToneMaps:
        """Return frame k's tone maps. Only a multimodal rule has them."""
        tone = self.predictions(k // self.batch_size).tone
        assert tone is not None
        return ToneMaps(*(maps[k % self.batch_size] for maps in tone))

    def compute_weight_maps(self, k: int) -> list[Tensor]:
        """Return frame k's W = softmax(z) * exp(s), finest first."""
        logs = list(map(torch.sub, self.get_logits(k), self.log_sums))
        for log, s in zip(logs, self.predictions(k // self.batch_size).s, strict=False):
            log += s[k % self.batch_size]
        return [log.exp_() for log in logs]

    def compute_maximum_weight_maps(self) -> list[Tensor]:
        """Return the W of a multimodal stack's pixel maximum."""
        return [log.exp_() for log in map(torch.sub, self.maximum_logits, self.log_sums)]
