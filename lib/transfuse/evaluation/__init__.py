"""Scoring a fused image against its two sources."""

import warnings
from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image

from transfuse.base.errors import InputError, require_known
from transfuse.base.tasks import TASKS
from transfuse.image import ranges
from transfuse.image.conversion import convert_inputs
from transfuse.io.sources import (
    Input,
    normalize_inputs,
    open_scene,
    open_sources,
    validate_same_size,
)
from transfuse.metrics import Names, compute_metrics, validate_metric_names


def compute_luma_uint8(
    pixels: np.ndarray, name: str = "image", scale: ranges.Scale | None = None
) -> np.ndarray:
    """Return the BT.601 luma as uint8 (H, W), rounded as Pillow rounds it.

    A higher bit depth is first mapped from `scale`, or from an inferred range, onto 0..255.
    """
    if pixels.dtype != np.uint8:
        pixels = (scale or infer_result_scale(pixels, name)).convert(pixels, np.uint8)
    return pixels if pixels.ndim == 2 else np.array(Image.fromarray(pixels).convert("L"))


def infer_result_scale(
    pixels: np.ndarray, name: str, scales: Sequence[ranges.Scale] = ()
) -> ranges.Scale:
    """Return the narrowest range, a source's or its dtype's, that a result overshoots by <= 20%."""
    extent = ranges.Extent.from_pixels(pixels, name)
    whites = (1, 255) if pixels.dtype.kind == "f" else (65535,) if pixels.dtype == np.uint16 else ()
    dtype_scales = [ranges.Scale(pixels.dtype, 0, white) for white in whites]
    source_scales = [
        s for s in scales if s.dtype == pixels.dtype or s.dtype.kind == pixels.dtype.kind == "f"
    ]

    def contains_result(s: ranges.Scale) -> bool:
        overshoot = 0.2 * (s.white - s.black)
        return s.black - overshoot <= extent.low and extent.high <= s.white + overshoot

    if source_scales and len(set(scales)) == 1 and contains_result(source_scales[0]):
        return source_scales[0]
    fitting = list(
        filter(contains_result, source_scales + dtype_scales)
    ) or ranges.compute_shared_range([extent])
    return min(fitting, key=lambda s: s.white - s.black)


def convert_result_to_uint8(
    pixels: np.ndarray, name: str, scales: Sequence[ranges.Scale] = ()
) -> np.ndarray:
    """Return a fused image as uint8, given the intensity ranges `scales` of its sources."""
    if pixels.dtype == np.uint8:
        return pixels
    candidates = [*scales, ranges.compute_result_scale(scales)] if scales else []
    return infer_result_scale(pixels, name, candidates).convert(pixels, np.uint8)


def score_with_reasons(
    sources: Input | Iterable[Input], fused: Input, metrics: Names = None, task: str | None = None
) -> tuple[dict[str, float], dict[str, str]]:
    """Like `score`, but return the reason for each NaN in place of warning about it."""
    names, items = validate_metric_names(metrics), normalize_inputs(convert_inputs(sources))
    if task is None:  # a lone frame may be a FLIR file; "medical" also knows CT's padding
        colour = [frame.colour for frame in open_sources(items)]
        task = "infrared" if len(colour) == 1 else "focus" if all(colour) else "medical"
    require_known("task", task, TASKS)
    frames = open_scene(items, task)
    if len(frames) != 2:
        raise InputError(f"the metrics are defined for two sources, and got {len(frames)}")
    [fused] = convert_inputs([fused])
    result = open_sources([fused])
    if len(result) != 1:
        raise InputError(f"{fused}: holds {len(result)} images, not one fused image")
    if isinstance(fused, np.ndarray):
        result[0].name = "the fused image"
    validate_same_size(frames + result)
    a, b, f = (frame.load() for frame in frames + result)
    scales = ranges.compute_scales(zip((a, b), frames, strict=True), task)
    a, b = compute_luma_uint8(a, scale=scales[0]), compute_luma_uint8(b, scale=scales[1])
    f = compute_luma_uint8(convert_result_to_uint8(f, result[0].name, scales))
    return compute_metrics(a, b, f, names)


def score(
    sources: Input | Iterable[Input], fused: Input, metrics: Names = None, task: str | None = None
) -> dict[str, float]:
    """Score `fused` against two sources, by all 25 metrics or the named ones.

    Images are paths, arrays, (C, H, W) tensors or PIL images. Sources of more than 8 bits are
    scaled as `fuse` scales them for `task`. Without a task, two colour images count as
    single-modality, and any other pair as multimodal.
    A metric that is undefined for these images is NaN, and a warning says why.
    """
    values, reasons = score_with_reasons(sources, fused, metrics, task)
    for name, reason in reasons.items():
        warnings.warn(f"{name} is undefined: {reason}", RuntimeWarning, stacklevel=2)
    return values
