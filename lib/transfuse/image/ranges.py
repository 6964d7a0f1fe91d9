"""Which stored values mean black and white. Methods see every frame on 0..1.

An 8-bit image runs from 0 to 255. Deeper data keeps its dtype's range if it fills half of that,
and is stretched over its own range if it fills a quarter or less. Between the two, the bounds are
interpolated. docs/images.md gives the rules in full.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import cv2
import numpy as np
from numpy import ndarray as Array

from transfuse.base.errors import InputError
from transfuse.base.tasks import TASKS
from transfuse.image.source import Decoded, Source, ValueRange

AIR_HOUNSFIELD_UNITS = -1024  # scanners pad the corners with values far below it
# What 255 becomes when an 8-bit image is copied as x / 255, x * 257 or x.astype(...).
COPIED_WHITE_LEVELS = {
    "float": (1, 255), "uint16": (65535,), "uint32": (255,), "int32": (255,), "int64": (255,),
}  # fmt: skip
MAX_KNEE_LEVEL = 0.75  # the part of 0..1 left to the scene when brighter values are compressed


@dataclass(frozen=True)
class Scale:
    """An increasing map from stored values to 0..1: linear, or logarithmic above a knee."""

    dtype: np.dtype
    black: float
    white: float
    mixed: bool = field(default=False, compare=False)  # for a result whose sources' scales differ
    knee: float = 1  # as a fraction of the distance from black to white; 1 if the map is linear

    @property
    def knee_level(self) -> float:
        """The level on 0..1 of the knee. It falls slowly as white rises, so contrast only grows."""
        return float(MAX_KNEE_LEVEL * (self.knee / MAX_KNEE_LEVEL) ** 0.05)

    def to_unit(self, pixels: Array) -> Array:
        """Map stored values to float32 on 0..1, clipping those beyond black and white."""
        if self.dtype == np.uint8:
            return np.multiply(pixels, np.float32(1 / 255), dtype=np.float32)
        offsets = pixels.astype(get_float_dtype(pixels.dtype)) - self.black
        x: Array = (offsets / (self.white - self.black)).astype(np.float32, copy=False).clip(0, 1)
        if self.knee < 1:
            above_knee = 1 - np.log(x.clip(self.knee, 1)) / math.log(self.knee)
            x = self.knee_level * (x / self.knee).clip(0, 1) + (1 - self.knee_level) * above_knee
        return x

    def from_unit(self, unit: Array) -> Array:
        """Invert `to_unit`: return stored values as floats, not yet rounded."""
        if self.dtype == np.uint8:  # adding 4096 removes round-off, so that exact halves are exact
            return unit * np.float32(255) + np.float32(4096) - np.float32(4096)
        x = unit.astype(get_float_dtype(self.dtype), copy=False)
        if self.knee < 1:
            level = self.knee_level
            x = np.where(x < level, x * (self.knee / level), self.knee ** ((1 - x) / (1 - level)))
        return x * (self.white - self.black) + self.black

    def cast(self, values: Array) -> Array:
        """Clip floats in stored units to black and white, and round them to the dtype."""
        if self.dtype.kind == "f":
            return values.clip(self.black, self.white).astype(self.dtype)
        limits = np.iinfo(self.dtype)  # a user's range may exceed them
        values = values.clip(max(self.black, limits.min), min(self.white, limits.max))
        return np.asarray(np.rint(values, out=values).astype(self.dtype))

    def convert(self, pixels: Array, dtype: type[np.generic]) -> Array:
        """Map black and white onto the whole range of another `dtype`."""
        target = get_dtype_range(np.dtype(dtype))
        return pixels if target == self else target.cast(target.from_unit(self.to_unit(pixels)))


def get_float_dtype(dtype: np.dtype) -> np.dtype:
    """Return the float dtype that holds every value of `dtype`."""
    return np.result_type(dtype, np.float32)


def get_dtype_range(dtype: np.dtype) -> Scale:
    """Return the scale from 0 to an integer dtype's maximum, or from 0 to 1 for floats."""
    return Scale(dtype, 0, 1 if dtype.kind == "f" else min(np.iinfo(dtype).max, 2**32 - 1))


def ramp_down(x: float, start: float) -> float:
    """Return 1 up to `start`, falling linearly to 0 at twice that: a continuous threshold."""
    return float(np.interp(x, (start, 2 * start), (1, 0)))


@dataclass(frozen=True)
class Extent:
    """The minimum and maximum of a frame."""

    dtype: np.dtype
    low: float
    high: float
    white: int = 0  # for an 8-bit image, or its copy in a wider dtype: what 255 became

    @classmethod
    def from_pixels(cls, pixels: Array, name: str) -> "Extent":
        """Measure `pixels`. NaN or infinity raises an InputError that begins with `name`."""
        if pixels.dtype == np.uint8:
            return cls(pixels.dtype, 0, 255, 255)
        low, high = float(pixels.min()), float(pixels.max())
        if not np.isfinite(high - low):
            count = np.count_nonzero(~np.isfinite(pixels))
            raise InputError(f"{name}: {count} values are NaN or infinite; mask or replace them")
        dtype_name = "float" if pixels.dtype.kind == "f" else pixels.dtype.name
        for white in COPIED_WHITE_LEVELS.get(dtype_name, ()):
            in_range = low >= 0 and (high == 0 or white / 256 < high <= white)
            if in_range and has_256_levels(pixels, white):
                return cls(pixels.dtype, low, high, white)
        return cls(pixels.dtype, low, high)


def has_256_levels(pixels: Array, white: int) -> bool:
    """Return whether every value is a multiple of `white` / 255."""
    strips = np.array_split(pixels, min(len(pixels), 64))  # most images fail in the first
    levels = (strip * np.float32(255 / white) for strip in strips)
    return all(np.abs(x - np.rint(x)).max() < 1e-3 for x in levels)


def get_nominal_white(dtype: np.dtype) -> float:
    """Return the conventional white of an image in `dtype`: at most 65535, and 1 for floats."""
    return min(get_dtype_range(dtype).white, 65535)


def compute_nominal_weight(low: float, high: float, white: float) -> float:
    """Return 1 for data that fills half of 0..`white` and lies within it, falling to 0."""
    fills_range = 1 - ramp_down((high - low) / white, 0.25)
    return 1 if low == high else fills_range * ramp_down(max(high, white - low) / white, 1)


def compute_linear_scale(dtype: np.dtype, low: float, high: float, white: float = 0) -> Scale:
    """Interpolate between the data's range and 0..`white`, by default the dtype's nominal range."""
    white = white or get_nominal_white(dtype)
    weight = compute_nominal_weight(low, high, white)
    black = weight * min(low, 0) + (1 - weight) * low
    return Scale(dtype, black, weight * max(high, white) + (1 - weight) * high)


def compute_shared_range(extents: Sequence[Extent]) -> list[Scale]:
    """Return one scale for all frames of each dtype, which keeps their relative brightness."""
    groups = defaultdict(list)
    for extent in extents:
        groups["float" if extent.dtype.kind == "f" else extent.dtype].append(extent)
    scales = {}
    for group in groups.values():
        low, high = min(0, *(e.low for e in group)), max(e.high for e in group)
        are_8_bit, max_white = all(e.white for e in group), max(e.white for e in group)
        for extent in group:
            if are_8_bit:  # a black frame fits any convention, so it follows the others
                white = extent.white if extent.high > 0 else max_white
                scales[extent] = Scale(extent.dtype, 0, white)
            else:
                scales[extent] = compute_linear_scale(extent.dtype, low, high)
    return [scales[extent] for extent in extents]


def compute_sensor_range(pixels: Array, source: Source, *, medical: bool, thermal: bool) -> Scale:
    """Return the scale of one sensor's grey image or volume.

    The brightest value is never clipped. If it lies far above the rest of the scene, the values
    between are compressed, so that both keep their contrast.
    """
    extent = Extent.from_pixels(pixels, source.name)
    dtype, low, high = pixels.dtype, extent.low, extent.high
    if dtype == np.uint8 or extent.white not in (0, 255):  # whole numbers may be degrees
        return Scale(dtype, 0, extent.white)
    nominal_white = extent.white or get_nominal_white(dtype)
    if medical and high > AIR_HOUNSFIELD_UNITS:
        low = max(low, AIR_HOUNSFIELD_UNITS)
    scene_high = high
    if min(pixels.shape[:2]) > 8:
        slices = np.moveaxis(np.atleast_3d(pixels), 2, 0)  # a volume's, one below another
        filtered = cv2.medianBlur(np.concatenate(slices, dtype=np.float32), 3)
        filtered_low = max(float(filtered.min()), low)
        filtered_high = min(float(filtered.max()), high)
        if (span := filtered_high - filtered_low) > 0 and not extent.white:
            # A dead pixel counts less the further it lies below the scene.
            low += (filtered_low - low) * (1 - ramp_down((filtered_low - low) / span, 0.25))
            # Scans are read quantitatively, so they stay linear up to twice the scene's span.
            scene_high = filtered_high + (0.5 * span if medical else 0)
        if thermal:
            valid_mask = source.present() if pixels.ndim == 2 else None
            scene_high = min(scene_high, estimate_ambient_limit(pixels, valid_mask, low))
    linear_high = min(high, low + (scene_high - low) / MAX_KNEE_LEVEL) if scene_high > low else high
    if not source.unit:  # data that fills its nominal range from black has been tone-mapped already
        starts_at_black = ramp_down(abs(low) / nominal_white, 0.03)
        weight = starts_at_black * compute_nominal_weight(low, high, nominal_white)
        linear_high = weight * high + (1 - weight) * linear_high
    scale = compute_linear_scale(dtype, low, linear_high, nominal_white)
    if high <= scale.white:
        return scale
    knee = MAX_KNEE_LEVEL * (scale.white - scale.black) / (high - scale.black)
    return replace(scale, white=high, knee=knee)


def estimate_ambient_limit(pixels: Array, valid_mask: Array | None, low: float) -> float:
    """Return the value above which a thermal image, whose minimum is `low`, shows hot objects.

    It lies 60% further from `low` than the 80th percentile does, which leaves room for people. It
    is at least 40 standard deviations of the noise above `low`, so that noise stays faint.
    Warm regions that cover over 7% of the image are part of the scene, and raise it by up to 60%.
    """
    step = max(1, len(pixels) // 256)
    values = pixels[::step] if valid_mask is None else pixels[::step][valid_mask[::step]]
    excess = values.ravel().astype(np.float64) - low
    if excess.size < 2 or excess.max() <= 0:
        return low
    noise = np.percentile(np.abs(np.diff(excess)), 90) / 2.33  # exact for Gaussian noise
    lowest_level = excess[excess > 0].min()  # decides on a background without any noise
    background, warm_regions = np.percentile(excess, [80, 93])
    limit = max(1.6 * background, 40 * noise, lowest_level)
    return low + float(np.clip(warm_regions, limit, 1.6 * limit))


def stretch_uint8(pixels: Array, valid_mask: Array | None, value_range: ValueRange) -> Decoded:
    """Stretch `value_range` over 0..255 if `pixels` are uint8, whose scale is always 0..255."""
    if pixels.dtype == np.uint8:
        table = np.interp(np.arange(256), value_range, (0, 255)).round().astype(np.uint8)
        pixels = cv2.LUT(pixels, table)
    return pixels, valid_mask


def compute_scales(
    frames: Iterable[tuple[Array, Source]],
    task: str,
    fixed_ranges: Mapping[int, ValueRange] | None = None,
) -> list[Scale]:
    """Return each frame's scale, from one pass over (pixels, source) pairs.

    `fixed_ranges` gives black and white by frame index. For uint8 frames, `stretch_uint8` must
    have applied them already.
    """
    scales: dict[int, Scale] = {}
    shared_extents: dict[int, Extent] = {}
    for index, (pixels, source) in enumerate(frames):
        if fixed_ranges and index in fixed_ranges:
            scales[index] = create_fixed_scale(pixels, source, fixed_ranges[index])
        elif TASKS[task].single_modality:
            shared_extents[index] = measure_extent(pixels, source)
        elif source.colour or source.developed:
            [scales[index]] = compute_shared_range([measure_extent(pixels, source)])
        else:
            medical, thermal = task == "medical", task == "infrared" and index == 0
            scales[index] = compute_sensor_range(pixels, source, medical=medical, thermal=thermal)
    scales |= zip(shared_extents, compute_shared_range([*shared_extents.values()]), strict=True)
    return [scales[index] for index in sorted(scales)]


def create_fixed_scale(pixels: Array, source: Source, value_range: ValueRange) -> Scale:
    """Return the linear scale over `value_range`, which must overlap the range of the dtype."""
    dtype, (low, high) = Extent.from_pixels(pixels, source.name).dtype, value_range  # refuses NaN
    if dtype.kind != "f" and (high <= np.iinfo(dtype).min or low >= np.iinfo(dtype).max):
        raise InputError(f"value_ranges: {source.name} is {dtype}, and cannot lie in {value_range}")
    return get_dtype_range(dtype) if dtype == np.uint8 else Scale(dtype, low, high)


def measure_extent(pixels: Array, source: Source) -> Extent:
    """Return a frame's extent: its dtype's whole range, if its reader has scaled it to that."""
    if source.developed:
        return Extent(pixels.dtype, 0, get_dtype_range(pixels.dtype).white)
    return Extent.from_pixels(pixels, source.name)


def compute_result_scale(scales: Sequence[Scale]) -> Scale:
    """Return the sources' scale if they share one, or else the range of the deepest dtype."""
    if len(set(scales)) == 1:
        return scales[0]
    deepest = max((s.dtype for s in scales), key=lambda d: (d.kind == "f", d.itemsize, d.kind))
    are_floats_to_255 = all(s.dtype.kind == "f" and 32 < s.white <= 255 for s in scales)
    if are_floats_to_255 or (deepest.kind == "f" and all(s.white == 255 for s in scales)):
        return Scale(deepest, 0, 255, mixed=True)
    return replace(get_dtype_range(deepest), mixed=True)
