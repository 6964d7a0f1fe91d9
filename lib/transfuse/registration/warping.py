"""Geometric transforms, resampling, and a stack that is resampled on demand.

A transform is a 3x3 matrix that maps a pixel (x, y, 1) of the reference frame into another frame.
Pixel centres have integer coordinates. Sizes are (height, width), and points are (x, y).
"""

from dataclasses import dataclass, field
from functools import cached_property

import cv2
import numpy as np
from numpy import ndarray as Array
from numpy.typing import ArrayLike

from transfuse.base.errors import reraise_as_input_error
from transfuse.image.luma import compute_luma
from transfuse.image.ranges import Scale, get_dtype_range, get_float_dtype
from transfuse.image.stack import Stack
from transfuse.registration.histogram_matching import CLIPPING_LEVEL
from transfuse.registration.sensor_defects import interpolate_defects

Size = tuple[int, ...]  # (height, width, ...)
MIN_DISPLACEMENT = 0.3  # pixels; correcting less is not worth the blur of resampling
THUMBNAIL_SIDE = 64  # the longer side of a cached thumbnail, in pixels
OPENCV_DTYPES = (np.uint8, np.uint16, np.int16, np.float32)  # those that OpenCV resamples quickly


def transform_points(transform: Array, points: Array) -> Array:
    """Apply a 3x3 `transform` to (N, 2) `points`, and return (N, 2) points."""
    homogeneous = points @ transform[:, :2].T + transform[:, 2]
    return np.asarray(homogeneous[:, :2] / homogeneous[:, 2:])


def get_corners(size: Size) -> Array:
    """Return the (4, 2) outer corners of an image, clockwise from the top left."""
    return np.array([[0, 0], [size[1], 0], [size[1], size[0]], [0, size[0]]]) - 0.5


def compute_max_displacement(transform: Array, points: Array) -> float:
    """Return the largest distance, in pixels, by which `transform` moves one of (N, 2) `points`."""
    return float(np.hypot(*(transform_points(transform, points) - points).T).max())


def build_translation(shift: ArrayLike) -> Array:
    """Return the 3x3 transform that adds `shift` = (x, y), in pixels."""
    x, y = np.asarray(shift)
    return np.array([[1.0, 0, x], [0, 1, y], [0, 0, 1]])


def fit_similarity(source_points: Array, target_points: Array, weights: Array) -> Array:
    """Fit translation, rotation and scale to (N, 2) point pairs by weighted least squares.

    With points as complex numbers the model is w = a z + b. `weights` is (N,), non-negative.
    Returns the 3x3 transform from `source_points` to `target_points`.
    """
    z, w = source_points @ [1, 1j], target_points @ [1, 1j]
    weights = weights / weights.sum()
    centred = z - weights @ z
    a = np.vdot(weights * centred, w) / np.vdot(weights * centred, centred)
    b = weights @ (w - a * z)
    return np.array([[a.real, -a.imag, b.real], [a.imag, a.real, b.imag], [0, 0, 1]])


def build_resize_transform(old_size: Size, new_size: Size) -> Array:
    """Return the 3x3 transform from an image of `old_size` to its copy resized to `new_size`."""
    x, y = new_size[1] / old_size[1], new_size[0] / old_size[0]
    return np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]])


def warp_image(
    pixels: Array,
    transform: Array,
    size: Size,
    interpolation: int,
    border_mode: int,
    flow: Array | None = None,
) -> Array:
    """Resample (H, W) or (H, W, C) `pixels` to `size`: output(p) = pixels(transform(p + flow(p))).

    `interpolation` and `border_mode` are OpenCV flags. `flow` is float32 (h, w, 2) at any
    resolution, in fractions of the output's width and height.
    """
    height, width = size[:2]
    if flow is not None:
        grid: Array = cv2.resize(flow * np.array([width, height], np.float32), (width, height))
        grid[..., 0] += np.arange(width, dtype=np.float32)
        grid[..., 1] += np.arange(height, dtype=np.float32)[:, None]
        grid = cv2.perspectiveTransform(grid, transform)
        return cv2.remap(pixels, grid, None, interpolation, None, border_mode)
    flags = interpolation | cv2.WARP_INVERSE_MAP
    if transform[2, :2].any():
        return cv2.warpPerspective(pixels, transform, (width, height), None, flags, border_mode)
    affine = transform[:2] / transform[2, 2]
    return cv2.warpAffine(pixels, affine, (width, height), None, flags, border_mode)


def limit_size(size: Size, max_side: int) -> tuple[int, int]:
    """Return (height, width), reduced in proportion so that neither exceeds `max_side`."""
    factor = min(1, max_side / max(size[:2]))
    return max(1, round(size[0] * factor)), max(1, round(size[1] * factor))


def convert_for_opencv(pixels: Array) -> Array:
    """Return `pixels` with the same values, in a dtype that OpenCV can resample."""
    return pixels if pixels.dtype in OPENCV_DTYPES else pixels.astype(get_float_dtype(pixels.dtype))


def downscale_to_unit(pixels: Array, scale: Scale, size: Size) -> Array:
    """Area-average (H, W) or (H, W, C) `pixels` down to `size`, as float32 on 0..1 of `scale`."""
    pixels = convert_for_opencv(pixels)
    while pixels.shape[0] >= 2 * size[0] and pixels.shape[1] >= 2 * size[1]:
        pixels = cv2.resize(pixels, (pixels.shape[1] // 2, pixels.shape[0] // 2))  # a fast path
    return cv2.resize(scale.to_unit(pixels), (size[1], size[0]), interpolation=cv2.INTER_AREA)


@dataclass
class Thumbnail:
    """A downscaled frame."""

    image: Array  # (h, w, channels), float32 on 0..1
    valid_mask: Array  # (h, w) bool: False where the frame has no data

    @classmethod
    def from_stack(cls, stack: Stack, index: int, max_side: int) -> "Thumbnail":
        """Downscale frame `index` of `stack` to at most `max_side` pixels on its longer side."""
        size, valid_mask = limit_size(stack.sources[index].size, max_side), stack.present(index)
        image = np.atleast_3d(downscale_to_unit(stack.pixels(index), stack.scales[index], size))
        if valid_mask is None:
            return cls(image, np.ones(size, bool))
        byte_range = get_dtype_range(np.dtype(np.uint8))
        return cls(image, downscale_to_unit(valid_mask * np.uint8(255), byte_range, size) > 0.999)

    @cached_property
    def luma(self) -> Array:
        """(h, w) float32 on 0..1."""
        return compute_luma(self.image) if self.image.shape[2] > 1 else self.image[..., 0]

    def warp(self, transform: Array | None, frame_size: Size) -> "Thumbnail":
        """Resample to the reference's view. `transform` is in pixels of the full `frame_size`."""
        if transform is None:
            return self
        size = self.valid_mask.shape
        to_thumbnail = build_resize_transform(frame_size, size)
        transform = to_thumbnail @ transform @ build_resize_transform(size, frame_size)
        image = warp_image(self.image, transform, size, cv2.INTER_LINEAR, cv2.BORDER_REPLICATE)
        valid_mask = warp_image(
            self.valid_mask.view(np.uint8), transform, size, cv2.INTER_NEAREST, cv2.BORDER_CONSTANT
        )
        return Thumbnail(np.atleast_3d(image), valid_mask > 0)


@dataclass
class WarpedStack:
    """A stack whose frames are resampled to the reference frame's grid when they are read.

    Each frame's transform and gain are stored in `stored.report.frames`.
    """

    stored: Stack  # the frames before registration
    flows: dict[int, Array] = field(default_factory=dict)  # by frame index; see `warp_image`
    defects: Array = field(default_factory=lambda: np.empty((0, 2), int))  # see `sensor_defects`
    has_local_motion: bool = False  # whether parts of a focus stack move differently from others
    gain_reference_index: int = 0  # the frame of median brightness, which has no gain
    thumbnails: dict[int, Thumbnail] = field(default_factory=dict)  # `get_thumbnail`'s cache

    def set_transform(self, index: int, transform: Array) -> None:
        """Record a frame's 3x3 `transform`, unless it moves no corner by `MIN_DISPLACEMENT`."""
        frame, size = self.stored.report.frames[index], self.stored.size
        displacement = compute_max_displacement(transform, get_corners(size))
        is_resampled = index in self.flows or self.stored.sources[index].size != size
        if displacement >= MIN_DISPLACEMENT or is_resampled:
            frame.motion, frame.moved = transform / transform[2, 2], displacement
            mask = self.compute_valid_mask(index)
            frame.missing = 0 if mask is None else 1 - np.count_nonzero(mask) / mask.size

    def warp_frame(self, index: int) -> Array:
        """Return the registered frame, (H, W) or (H, W, 3) in its own units, with its gain applied.

        Pixels outside `compute_valid_mask(index)` hold a reflection of the frame.
        """
        stack, frame = self.stored, self.stored.report.frames[index]
        pixels = interpolate_defects(stack.pixels(index), self.defects)
        if frame.motion is not None:
            pixels = convert_for_opencv(pixels)
            if (downscale_factor := abs(np.linalg.det(frame.motion[:2, :2])) ** 0.5) > 1.5:
                pixels = cv2.GaussianBlur(pixels, (0, 0), downscale_factor / 2.5)  # anti-aliasing
            with reraise_as_input_error(f"{frame.name} cannot be aligned", cv2.error):
                flags = cv2.INTER_CUBIC, cv2.BORDER_REFLECT
                pixels = warp_image(pixels, frame.motion, stack.size, *flags, self.flows.get(index))
        if not frame.gain:
            return pixels
        corrected = apply_gain(pixels, stack.scales[index], frame.gain)
        if min(frame.gain) < 1:
            self.restore_highlights(corrected, pixels, stack.scales[index])
        return corrected

    @cached_property
    def gain_reference(self) -> Array:
        """The registered frame whose brightness the gains match."""
        return self.warp_frame(self.gain_reference_index)

    def restore_highlights(self, darkened: Array, original: Array, scale: Scale) -> None:
        """Raise `darkened` in place to at least `gain_reference` where `original` is clipped.

        A clipped value is only a lower bound, so a gain below 1 would turn a white sky grey.
        """
        is_clipped = original >= scale.cast(scale.from_unit(np.array([CLIPPING_LEVEL])))
        if is_clipped.any() and self.gain_reference.shape == original.shape:
            reference_scale = self.stored.scales[self.gain_reference_index]
            highlights = scale.from_unit(reference_scale.to_unit(self.gain_reference[is_clipped]))
            darkened[is_clipped] = np.maximum(darkened[is_clipped], scale.cast(highlights))

    def compute_valid_mask(self, index: int) -> Array | None:
        """Return (H, W) bool, true where the registered frame has data; None if all true."""
        stack, transform = self.stored, self.stored.report.frames[index].motion
        stored_mask = stack.present(index)
        if transform is None:
            return stored_mask
        if stored_mask is None:
            mask: Array = np.ones(stack.sources[index].size, np.uint8)
        else:  # cubic interpolation spreads an invalid pixel by 2 pixels
            mask = cv2.erode(stored_mask.astype(np.uint8), np.ones((5, 5), np.uint8))
        flags = cv2.INTER_NEAREST, cv2.BORDER_CONSTANT
        mask = warp_image(mask, transform, stack.size, *flags, self.flows.get(index)).view(bool)
        return None if mask.all() else mask

    def create_thumbnail(self, index: int, max_side: int) -> Thumbnail:
        """Return the registered frame at up to `max_side` pixels, without its flow or gain."""
        transform = self.stored.report.frames[index].motion
        return Thumbnail.from_stack(self.stored, index, max_side).warp(transform, self.stored.size)

    def get_thumbnail(self, index: int) -> Thumbnail:
        """Return `create_thumbnail(index, THUMBNAIL_SIDE)`, cached."""
        if index not in self.thumbnails:
            self.thumbnails[index] = self.create_thumbnail(index, THUMBNAIL_SIDE)
        return self.thumbnails[index]

    def get_common_region(self) -> tuple[slice, slice]:
        """Return the (rows, columns) of the largest rectangle that every registered frame covers.

        Only geometry counts: transparent pixels inside a frame do not shrink the rectangle. The
        slices are empty if the frames have no pixel in common.
        """
        stack = self.stored
        covered = np.ones(stack.size, np.uint8)
        for index, frame in enumerate(stack.report.frames):
            if frame.motion is not None:
                extent = np.ones(stack.sources[index].size, np.uint8)
                flags = cv2.INTER_NEAREST, cv2.BORDER_CONSTANT
                covered &= warp_image(
                    extent, frame.motion, stack.size, *flags, self.flows.get(index)
                )
        return find_largest_rectangle(covered.view(bool))

    def transfer_to(self, stack: Stack) -> "WarpedStack":
        """Apply all but the gains to `stack`, which holds another channel of the same frames."""
        warped = WarpedStack(stack, self.flows, self.defects)
        stack.report.reference = self.stored.report.reference
        for index, frame in enumerate(self.stored.report.frames):
            target = stack.report.frames[index]
            target.matched, target.parallax = frame.matched, frame.parallax
            if frame.motion is not None:
                warped.set_transform(index, frame.motion)
        return warped


def find_largest_rectangle(mask: Array) -> tuple[slice, slice]:
    """Return the (rows, columns) of the largest all-true rectangle in an (H, W) bool `mask`.

    Each row contributes its first run of true values, which is exact for a convex region.
    """
    height, width = mask.shape
    starts = mask.argmax(axis=1)
    after_run = ~mask & (np.arange(width) >= starts[:, None])
    stops = np.where(after_run.any(axis=1), after_run.argmax(axis=1), width)
    best_area, best = 0, (slice(0, 0), slice(0, 0))
    for top in range(height):
        lefts, rights = np.maximum.accumulate(starts[top:]), np.minimum.accumulate(stops[top:])
        areas = (rights - lefts) * np.arange(1, height - top + 1)
        last = int(areas.argmax())
        if areas[last] > best_area:
            best_area = areas[last]
            best = slice(top, top + last + 1), slice(int(lefts[last]), int(rights[last]))
    return best


def apply_gain(pixels: Array, scale: Scale, gain: tuple[float, ...]) -> Array:
    """Multiply each channel's offset from `scale.black` by its `gain`, in the frame's units."""
    if pixels.dtype == np.uint8:
        return cv2.LUT(pixels, scale.cast(np.arange(256.0)[None, :, None] * gain))
    values = pixels.astype(get_float_dtype(pixels.dtype)) - scale.black
    return scale.cast(values * np.array(gain, np.float32) + scale.black)
