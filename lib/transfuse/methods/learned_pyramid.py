"""The default method on a `Stack`: `learned_pyramid.fusion.fuse_images`, one frame at a time.

Each frame X_k has a small copy x_k, whose Laplacian pyramids are blended into a small image B.
The rest of a frame is its finest band, D_k = X_k - upsampled(x_k). That is added a strip of rows
at a time, by the finest weight maps w_k:

    F = upsampled(B) + sum of upsampled(w_k) * D_k
"""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial, reduce
from itertools import chain

import cv2
import numpy as np
import torch
from numpy import ndarray as Array
from torch import Tensor

from transfuse import store
from transfuse.base.devices import select_device
from transfuse.base.errors import InputError
from transfuse.base.files import PathLike
from transfuse.base.parallel import map_over_strips
from transfuse.image import colour
from transfuse.image.accumulator import StripAccumulator
from transfuse.image.luma import compute_luma
from transfuse.image.ranges import get_float_dtype
from transfuse.image.stack import Stack
from transfuse.learned_pyramid import pyramid
from transfuse.learned_pyramid.features import FIRST_LEVEL
from transfuse.learned_pyramid.fusion import compute_peaks, finish_bracket, finish_multimodal
from transfuse.learned_pyramid.model import ExposureRule, MultimodalRule, TaskRule, ToneMaps
from transfuse.learned_pyramid.pyramid import Size, upsample_rows
from transfuse.methods import Fused, require_between
from transfuse.methods.multimodal_inputs import (
    fade_at_coverage_border,
    get_coverage_masks,
    prepare_lumas,
)
from transfuse.methods.weight_predictor import WeightPredictor

DISPLAYED_LEVEL = 3  # users get the finest maps smoothed to this level, since they are noisy
MIN_GPU_PIXELS = 50_000_000  # in a stack; a smaller job is over before CUDA has started
Bands = Iterator[tuple[list[Tensor], list[Tensor]]]
# For a frame's index, a function of its pixels, its small copy, its finest weight map and rows.
FrameTerm = Callable[[int], Callable[[Array, Tensor, Tensor, slice], list[Array]]]


@torch.inference_mode()
@pyramid.enable_opencv()
def fuse_learned_pyramid(
    stack: Stack,
    *,
    heat: float = 1,
    brightness: float = 0,
    weights: PathLike | None = None,
    device: str = "auto",
) -> Fused:
    """Fuse by the rule in `weights`, or by the shipped one. See docs/learned_pyramid.md."""
    require_between("heat", heat, 0, 2)
    require_between("brightness", brightness, -1, 1)
    if heat != 1 and stack.task != "infrared":
        raise InputError(f"heat applies to the task infrared, not to {stack.task}")
    if brightness and stack.task != "exposure":
        raise InputError(f"brightness applies to the task exposure, not to {stack.task}")
    if device == "auto" and len(stack) * math.prod(stack.size) < MIN_GPU_PIXELS:
        device = "cpu"
    path = weights or store.shipped("learned-pyramid")
    rule = store.load(path, "learned-pyramid", select_device(device)).get_submodule(stack.task)
    assert isinstance(rule, TaskRule)
    coverage_masks = get_coverage_masks(stack) if isinstance(rule, MultimodalRule) else {}
    prepared = prepare_lumas(stack, coverage_masks)

    def load_luma(k: int) -> Array:
        return prepared[k] if k in prepared else stack.luma(k)

    @cache
    def compute_maximum() -> Array:
        return reduce(np.maximum, map(load_luma, range(len(stack))))

    @torch.inference_mode()
    @pyramid.enable_opencv()
    def compute_weight_map(k: int) -> Array:
        weights = smooth_map((predictor.get_logits(k)[0] - predictor.log_sums[0]).exp())
        if not isinstance(rule, MultimodalRule):
            return weights
        is_brightest = load_luma(k) >= compute_maximum()
        return weights + is_brightest * smooth_map(predictor.compute_maximum_weight_maps()[0])

    def smooth_map(finest: Tensor) -> Array:
        coarser = pyramid.build_gaussian_pyramid(finest, DISPLAYED_LEVEL - rule.finest_map_level)
        return pyramid.upsample_levels(coarser[-1], stack.size, DISPLAYED_LEVEL).numpy()

    if isinstance(rule, MultimodalRule):
        maximum = np.zeros(stack.size, np.float32)
        predictor = WeightPredictor(stack, load_luma, rule, maximum)
        F = blend_modalities(stack, rule, predictor, prepared, maximum)
    elif isinstance(rule, ExposureRule):
        predictor = WeightPredictor(stack, load_luma, rule)
        F = blend_bracket(stack, rule, predictor)
    else:
        predictor = WeightPredictor(stack, load_luma, rule)
        return Fused(pixels=blend_channels(stack, rule, predictor), weight_map=compute_weight_map)
    if heat != 1:
        F = scale_thermal_contribution(F, stack, heat)
    for k, mask in coverage_masks.items():
        F = fade_at_coverage_border(F, stack.luma(1 - k), mask)
    return Fused(F ** np.float32(2.0**-brightness) if brightness else F, compute_weight_map)


def downsample_array(pixels: Array, levels: int) -> Array:
    """Return level `levels` of an (H, W) array's Gaussian pyramid, in the array's own dtype."""
    return reduce(lambda x, _: cv2.pyrDown(x), range(levels), pixels)


def scale_thermal_contribution(F: Array, stack: Stack, heat: float) -> Array:
    """Multiply the difference between the fused luma F and the visible frames' mean by `heat`."""
    visible = reduce(np.add, map(stack.luma, range(1, len(stack)))) / (len(stack) - 1)
    return (visible + np.float32(heat) * (F - visible)).clip(0, 1)


def weight_detail(X: Array, x: Tensor, w: Tensor, size: Size, levels: int, rows: slice) -> Array:
    """Return w D for the `rows` X of a frame. Its copy x and its map w are `levels` smaller."""
    D = X - upsample_rows(x.numpy(), size, levels, rows)
    return np.multiply(D, upsample_rows(w.numpy(), size, levels, rows), out=D)


def iterate_bands(
    stack: Stack, predictor: WeightPredictor, totals: StripAccumulator, create_term: FrameTerm
) -> Bands:
    """Yield each frame's bands L and weight maps W, and add its full-size terms to `totals`."""
    for k in stack.iterate_indices("fusing"):
        (x, L), (w, *W) = predictor.get_pyramids(k), predictor.compute_weight_maps(k)
        totals.add_frame(partial(create_term(k), stack.pixels(k), x, w))
        yield L, W


def blend_bracket(stack: Stack, rule: ExposureRule, predictor: WeightPredictor) -> Array:
    """Return a bracket's fused luma, (H, W) on 0..1."""
    levels, totals = rule.halvings + 1, StripAccumulator(stack.size, np.add, np.minimum, np.maximum)

    def compute_terms(k: int, pixels: Array, x: Tensor, w: Tensor, rows: slice) -> list[Array]:
        X = stack.scales[k].to_unit(compute_luma(pixels[rows]))
        return [weight_detail(X, x, w, stack.size, levels, rows), X, X]

    bands = iterate_bands(stack, predictor, totals, lambda k: partial(compute_terms, k))
    B = pyramid.blend_pyramids(bands, rule.base_octaves).numpy()
    F = np.empty(stack.size, np.float32)

    def finish_strip(rows: slice) -> None:
        blend, darkest, brightest = totals.compute_totals(rows)
        blend += upsample_rows(B, stack.size, levels, rows)
        F[rows] = finish_bracket(rule, *map(torch.from_numpy, (blend, darkest, brightest)))

    map_over_strips(finish_strip, *stack.size)
    return F


def blend_modalities(
    stack: Stack,
    rule: MultimodalRule,
    predictor: WeightPredictor,
    prepared: dict[int, Array],
    maximum: Array,
) -> Array:
    """Return the fused luma of infrared or medical images, (H, W) on 0..1.

    `prepared` replaces some frames' own lumas. `maximum` is the lumas' pixel maximum after that,
    and is overwritten by the result.
    """
    levels, totals = rule.halvings + 1, StripAccumulator(stack.size, np.add, np.minimum, np.add)

    def upsample_tone(tone_map: Tensor, rows: slice) -> Tensor:
        tone_levels = rule.halvings + FIRST_LEVEL
        return torch.from_numpy(upsample_rows(tone_map.numpy(), stack.size, tone_levels, rows))

    def compute_terms(
        k: int, tone: ToneMaps, pixels: Array, x: Tensor, w: Tensor, rows: slice
    ) -> list[Array]:
        own = stack.scales[k].to_unit(compute_luma(pixels[rows]))
        X = prepared[k][rows] if k in prepared else own
        threshold, gain = (upsample_tone(m, rows) for m in (tone.peak_threshold, tone.peak_gain))
        detail = weight_detail(X, x, w, stack.size, levels, rows)
        detail += compute_peaks(torch.from_numpy(X), threshold, gain).numpy()
        return [detail, X, own]

    x_maximum = torch.from_numpy(downsample_array(maximum, levels))
    w_maximum, *W_maximum = predictor.compute_maximum_weight_maps()
    maximum_bands = pyramid.build_pyramids(x_maximum, rule.depth - 1)[1], W_maximum
    bands = iterate_bands(
        stack, predictor, totals, lambda k: partial(compute_terms, k, predictor.get_tone_maps(k))
    )
    B = pyramid.blend_pyramids(chain(bands, [maximum_bands]), rule.base_octaves).numpy()
    F, floor = maximum, predictor.floor_logit.sigmoid()

    def finish_strip(rows: slice) -> None:
        blend, darkest, total = totals.compute_totals(rows)
        blend += upsample_rows(B, stack.size, levels, rows)
        blend += weight_detail(maximum[rows], x_maximum, w_maximum, stack.size, levels, rows)
        pixels = map(torch.from_numpy, (blend, darkest, maximum[rows], total))
        tone_maps = (upsample_tone(m, rows) for m in (predictor.compression, floor))
        F[rows] = finish_multimodal(rule, *pixels, *tone_maps)

    map_over_strips(finish_strip, *stack.size)
    return F


def blend_channels(stack: Stack, rule: TaskRule, predictor: WeightPredictor) -> Array:
    """Return a focus stack's fused pixels. All colour channels are blended by the same maps."""
    levels, totals = rule.halvings + 1, StripAccumulator(stack.size, np.minimum, np.maximum, np.add)

    def compute_terms(pixels: Array, x: Array, w: Array, rows: slice) -> list[Array]:
        X, D = np.atleast_3d(pixels[rows]), colour.convert_to_planes(stack, pixels[rows])
        for plane, small in zip(D, x, strict=True):
            plane -= upsample_rows(small, stack.size, levels, rows)
        D *= upsample_rows(w, stack.size, rule.finest_map_level, rows)
        return [X, X, D]

    def iterate_colour_bands() -> Bands:
        for k in stack.iterate_indices("fusing"):
            pixels = colour.convert_to_result_units(stack, k, stack.pixels(k))
            # OpenCV downsamples few of the deeper integer types.
            dtype = np.uint8 if pixels.dtype == np.uint8 else get_float_dtype(stack.scale.dtype)
            channels = (c.astype(dtype, copy=False) for c in colour.split_channels(pixels))
            x = colour.convert_to_planes(
                stack, cv2.merge([downsample_array(c, levels) for c in channels])
            )
            w, *W = predictor.compute_weight_maps(k)
            totals.add_frame(partial(compute_terms, pixels, x, w.numpy()))
            yield pyramid.build_pyramids(torch.from_numpy(x), rule.depth - 1)[1], W

    B = pyramid.blend_pyramids(iterate_colour_bands(), rule.base_octaves).numpy()

    def finish_strip(rows: slice) -> Array:
        darkest, brightest, F = totals.compute_totals(rows)
        for plane, small in zip(F, B, strict=True):
            plane += upsample_rows(small, stack.size, levels, rows)
        fused = colour.convert_to_pixels(stack, F)
        return np.minimum(np.maximum(fused, darkest), brightest, out=fused, casting="unsafe")

    return colour.assemble_strips(stack, finish_strip)
