"""From sources to the stack that a method sees: validate, read, align, composite and crop."""

from dataclasses import replace
from functools import partial
from typing import Any

import cv2
import numpy as np
from numpy import ndarray as Array

from transfuse.base.cache import FrameCache, cache_in_groups, get_frame_capacity
from transfuse.base.errors import InputError
from transfuse.base.parallel import parallel_map
from transfuse.image import ranges
from transfuse.image.report import FrameReport
from transfuse.image.source import Source
from transfuse.image.stack import Stack
from transfuse.image.tiles import Box
from transfuse.io.sources import validate_same_size
from transfuse.pipeline.options import (
    FusionOptions,
    find_reference_index,
    select_fixed_ranges,
    validate_options,
)
from transfuse.registration.compositing import composite_frames, plan_fills
from transfuse.registration.multimodal import register_multimodal
from transfuse.registration.single_modality import register_frames
from transfuse.registration.warping import WarpedStack

MAX_ASPECT_CHANGE = 0.02  # resizing may change the ratio of width to height by this fraction
MAX_STACK_PIXELS = 50 * 10**9  # summed over all frames


def prepare_stack(sources: list[Source], task: str, **keywords: Any) -> Stack:
    """Return the stack that `transfuse.fuse` would pass to a method, given the same keywords."""
    return build_stack(sources, validate_options(task, **keywords))


def build_stack(
    sources: list[Source], options: FusionOptions, scales: list[ranges.Scale] | None = None
) -> Stack:
    """Read and register the sources, as docs/alignment.md describes.

    `scales` replaces the scales estimated from the frames, as for the slices of a volume.
    Every frame is read here, so a damaged file is found before any long computation.
    """
    validate_sources(sources, options)
    reference_index = find_frame_index(sources, options)
    stack = read_frames(sources, options, scales)
    warped = align_frames(stack, options, reference_index)
    stack_plan = plan_fills(warped, needs_deghosting(warped, options), reference_index)
    stack = composite_frames(warped, stack_plan)
    return crop_stack(stack, find_common_region(warped)) if options.crop else stack


def validate_sources(sources: list[Source], options: FusionOptions) -> None:
    """Check the number and sizes of the frames, from their headers alone."""
    if len(sources) < 2:
        given = f"only {sources[0].name}" if sources else "none"
        raise InputError(f"fusion needs at least two images, and got {given}")
    if options.single_modality:
        validate_same_size(sources)
    elif not (options.resize or options.should_align):
        advice = "; --resize (resize=True) scales one view to the larger, and --align matches two"
        validate_same_size(sources, advice)
    # Smaller frames are resampled to the largest, so each costs as much as that one.
    frame_pixels = max(source.size[0] * source.size[1] for source in sources)
    if len(sources) * frame_pixels > MAX_STACK_PIXELS:
        raise InputError(
            f"{len(sources)} frames of {frame_pixels / 1e6:.0f} megapixels exceed the limit of "
            f"{MAX_STACK_PIXELS // 10**9} gigapixels in a stack; fuse it in parts, then the parts"
        )


def find_frame_index(sources: list[Source], options: FusionOptions) -> int | None:
    """Return the index of the source that `options.reference` names, or None if it is unset."""
    aliases = [(source.name, source.path) for source in sources]
    return find_reference_index(options.reference, aliases)


def read_frames(
    sources: list[Source], options: FusionOptions, scales: list[ranges.Scale] | None = None
) -> Stack:
    """Return the unregistered frames. A few are cached, and the rest are decoded on each pass."""
    fixed_ranges = select_fixed_ranges(options, [source.window for source in sources])
    sources = [
        source.add_step(partial(ranges.stretch_uint8, value_range=fixed_ranges[index]))
        if index in fixed_ranges
        else source
        for index, source in enumerate(sources)
    ]
    size = max((source.size for source in sources), key=lambda size: size[0] * size[1])
    group_size = 2 if any(source.path for source in sources) else 1  # files decode in parallel
    load_frame = cache_in_groups(
        lambda indices: parallel_map(lambda index: sources[index].load(), indices),
        len(sources),
        group_size,
        get_frame_capacity(size),
    )
    stack = Stack(
        sources,
        options.task,
        size,
        scales=[],
        pixels=load_frame,
        present=lambda index: sources[index].present(),
        progress=options.progress,
        fixed_ranges=fixed_ranges,
    )
    frames = ((load_frame(index), sources[index]) for index in stack.iterate_indices("reading"))
    stack.scales = scales or ranges.compute_scales(frames, options.task, fixed_ranges)
    for source in sources:
        valid_mask = source.present()
        missing = 0.0 if valid_mask is None else 1 - float(valid_mask.mean())
        stack.report.frames.append(FrameReport(source.name, missing=missing))
    return stack


def align_frames(stack: Stack, options: FusionOptions, reference_index: int | None) -> WarpedStack:
    """Register the frames by the task's method, or resize them, or leave them as they are."""
    if not options.should_align:
        return WarpedStack(resize_frames(stack) if options.resize else stack)
    if options.single_modality:
        return register_frames(stack, reference_index, flow=options.flow)
    return register_multimodal(stack, reference_index, options.points)


def needs_deghosting(warped: WarpedStack, options: FusionOptions) -> bool:
    """Return `options.should_deghost`, whose default needs parallax in a focus stack."""
    if options.task == "focus" and options.deghost is None:
        return warped.has_local_motion
    return options.should_deghost


def resize_frames(stack: Stack) -> Stack:
    """Scale images of one view to the size of the largest."""
    height, width = stack.size
    largest = next(source for source in stack.sources if source.size == stack.size)
    for source in stack.sources:
        rows, columns = source.size
        if abs(columns * height / width - rows) > max(1, MAX_ASPECT_CHANGE * rows):
            raise InputError(
                f"shapes differ: {largest}, but {source}, and resizing would stretch it; "
                "--align (align=True) finds where one lies in the other"
            )

    def resize(values: Array) -> Array:
        values = values.astype(ranges.get_float_dtype(values.dtype))
        return cv2.resize(values, (width, height), interpolation=cv2.INTER_CUBIC)

    def resize_frame(index: int) -> Array:
        pixels = stack.pixels(index)
        if pixels.shape[:2] == stack.size:
            return pixels
        return stack.scales[index].cast(resize(pixels))

    def resize_mask(index: int) -> Array | None:
        return None if (mask := stack.present(index)) is None else resize(mask) > 0.999

    return replace(stack, pixels=FrameCache(resize_frame), present=resize_mask)


def find_common_region(warped: WarpedStack) -> Box:
    """Return the rectangle that every frame covers.

    It excludes what warping uncovered, and margins that are missing throughout, such as those
    around a thermal camera's view. Missing pixels inside a frame do not shrink it.
    """
    stack, region = warped.stored, list(warped.get_common_region())
    for index, source in enumerate(stack.sources):
        if source.present() is None or (mask := warped.compute_valid_mask(index)) is None:
            continue
        left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
        for axis, (start, stop) in enumerate([(top, top + height), (left, left + width)]):
            region[axis] = slice(max(region[axis].start, start), min(region[axis].stop, stop))
    if any(span.stop <= span.start for span in region):
        raise InputError("crop: no region is covered by all the frames")
    return region[0], region[1]


def crop_stack(stack: Stack, region: Box) -> Stack:
    """Return the part of every frame that lies in `region`."""
    rows, columns = region
    size = rows.stop - rows.start, columns.stop - columns.start
    if size == stack.size:
        return stack
    stack.report.crop = region

    def crop_mask(index: int) -> Array | None:
        mask = stack.present(index)
        return None if mask is None or mask[region].all() else np.ascontiguousarray(mask[region])

    crop_frame = FrameCache(lambda index: np.ascontiguousarray(stack.pixels(index)[region]), 0)
    return replace(
        stack, size=size, pixels=crop_frame, present=crop_mask, uncropped_size=stack.size
    )
