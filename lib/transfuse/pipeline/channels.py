"""A microscope's stack: each channel is fused separately, under one registration and fill plan."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
from numpy import ndarray as Array

from transfuse.base.cache import FrameCache
from transfuse.base.errors import InputError
from transfuse.image.ranges import get_dtype_range
from transfuse.image.source import Source
from transfuse.image.stack import Stack
from transfuse.pipeline import prepare
from transfuse.pipeline.options import FusionOptions
from transfuse.registration.bracket_planning import refit_mappings
from transfuse.registration.compositing import composite_frames, plan_fills
from transfuse.registration.warping import WarpedStack


def build_channel_stacks(sources: list[Source], options: FusionOptions) -> list[Stack]:
    """Return one registered stack for each channel. `value_ranges` has an entry for each."""
    channels = group_by_channel(sources, options)
    prepare.validate_sources(sources, options)
    reference_index = prepare.find_frame_index(channels[0], options)
    value_ranges = options.value_ranges
    if value_ranges is None or len(value_ranges) == 1:
        value_ranges = (value_ranges or (None,)) * len(channels)
    if len(value_ranges) != len(channels):
        raise InputError(
            f"value_ranges needs one entry, or one for each of the {len(channels)} channels, "
            f"got {len(value_ranges)}"
        )
    stacks = [
        prepare.read_frames(frames, replace(options, value_ranges=(bounds,) * len(frames)))
        for frames, bounds in zip(channels, value_ranges, strict=True)
    ]
    if options.should_align:
        guide = prepare.align_frames(average_channels(stacks), options, reference_index)
        warped_stacks = [guide.transfer_to(stack) for stack in stacks]
    else:
        guide, warped_stacks = WarpedStack(average_channels(stacks)), list(map(WarpedStack, stacks))
    stack_plan = plan_fills(guide, prepare.needs_deghosting(guide, options), reference_index)
    stacks = [
        composite_frames(
            warped, refit_mappings(warped, stack_plan) if options.task == "exposure" else stack_plan
        )
        for warped in warped_stacks
    ]
    if options.crop:
        region = prepare.find_common_region(warped_stacks[0])
        stacks = [prepare.crop_stack(stack, region) for stack in stacks]
    return stacks


def group_by_channel(sources: list[Source], options: FusionOptions) -> list[list[Source]]:
    """Return each channel's frames, or raise an InputError if they cannot be fused."""
    indices = list(dict.fromkeys(source.channel for source in sources))
    channels = [[source for source in sources if source.channel == index] for index in indices]
    path = next(source.path for source in sources if source.channel is not None)
    if None in indices or any(len(frames) != len(channels[0]) for frames in channels):
        raise InputError(f"{path}: the files differ in their number of channels")
    if len(channels[0]) < 2:
        raise InputError(
            f"{path}: its {len(channels)} images are channels of one plane, not frames; "
            "if they are a stack, save them along the Z axis"
        )
    if options.method == "overlay":
        raise InputError(f"{path}: has channels, and an overlay takes single images")
    if options.resize:
        raise InputError(f"{path}: has channels, and resize takes single images")
    return channels


def average_channels(stacks: list[Stack]) -> Stack:
    """Return the mean of the channels on 0..1, which has the structures of each to register by."""
    first = stacks[0]

    def average_frame(index: int) -> Array:
        return np.asarray(sum(stack.luma(index) for stack in stacks) / np.float32(len(stacks)))

    return replace(
        first,
        scales=[get_dtype_range(np.dtype(np.float32))] * len(first),
        pixels=FrameCache(average_frame),
        report=deepcopy(first.report),
    )
