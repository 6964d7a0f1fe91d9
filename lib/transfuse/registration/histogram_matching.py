"""Tone curves between two frames of a bracket, estimated by histogram matching.

More exposure never makes a pixel darker, so each quantile of one frame corresponds to the same
quantile of the other. Neither exposure times nor the camera's response function are needed.
"""

import numpy as np
from numpy import ndarray as Array

CURVE_INPUTS = np.linspace(0, 1, 16 * 255 + 1)
Curve = Array  # float32, non-decreasing: the target's value at each of `CURVE_INPUTS`
CLIPPING_LEVEL = 0.98  # higher values count as clipped
MAX_SAMPLE_COUNT = 20_000  # pixels per fit


def match_channels(values: Array, channel_count: int) -> Array:
    """Convert grey (..., 1) or RGB (..., 3) `values` to `channel_count` channels, 1 or 3."""
    if values.shape[-1] > channel_count:
        return np.asarray(values @ np.array([[0.299], [0.587], [0.114]], np.float32))
    return values if values.shape[-1] == channel_count else values.repeat(channel_count, axis=-1)


def sample_indices(mask: Array, max_count: int = MAX_SAMPLE_COUNT) -> Array:
    """Return the flat indices of up to `max_count` evenly spaced true elements of `mask`."""
    indices = np.flatnonzero(mask)
    return indices[:: 1 + len(indices) // max_count]


def fit_tone_curve(source: Array, target: Array) -> Curve:
    """Match the histograms of two non-empty (N,) samples on 0..1."""
    # Clipped values form one knot, or the noise around white would span the target's highlights.
    x, y = np.minimum(np.sort(source), CLIPPING_LEVEL), np.sort(target)
    starts = np.flatnonzero(np.diff(np.rint(np.sqrt(x) * 400), prepend=-1))
    counts = np.diff(starts, append=len(x))
    x, y = (np.add.reduceat(values, starts) / counts for values in (x, y))
    # A moving object can be darker or brighter than every sample: extrapolate proportionally.
    curve = np.interp(CURVE_INPUTS, x, y)
    inputs = np.minimum(CURVE_INPUTS, CLIPPING_LEVEL)
    curve *= np.minimum((inputs + 1e-6) / (x[0] + 1e-6), 1) * np.maximum(inputs / (x[-1] + 1e-6), 1)
    return np.asarray(np.minimum(curve, 1), np.float32)


def fit_tone_curves(source: Array, target: Array, valid_mask: Array) -> list[Curve]:
    """Return one curve per channel that maps `source` to `target`, both (..., channels) on 0..1.

    Only the pixels in `valid_mask`, (...) bool, are used, or all pixels if it is empty.
    """
    indices = sample_indices(valid_mask if valid_mask.any() else ~valid_mask)
    source, target = (image.reshape(-1, image.shape[-1])[indices] for image in (source, target))
    return [fit_tone_curve(x, y) for x, y in zip(source.T, target.T, strict=True)]


def apply_tone_curves(curves: list[Curve], values: Array) -> Array:
    """Map (..., channels) `values` on 0..1 through one curve per channel."""
    indices = (values * np.float32(len(CURVE_INPUTS) - 1) + np.float32(0.5)).astype(np.int32)
    channels = [curve.take(indices[..., c], mode="clip") for c, curve in enumerate(curves)]
    return np.stack(channels, axis=-1)


def build_common_tables(curves: list[Curve]) -> tuple[Array, Array]:
    """Return lookup tables that map the source and the target to a common scale.

    Each is (256, channels) float32, from 8-bit values to 8-bit levels. A step along the curve
    counts only as much as it changes the frame that it changes less. A range in which either frame
    is clipped or black therefore collapses to one level, and noise is never amplified.
    """
    levels = np.linspace(0, 1, 256)
    source_tables, target_tables = [], []
    for curve in curves:
        common = 255 * np.cumsum(np.minimum(np.diff(curve, prepend=curve[0]), CURVE_INPUTS[1]))
        source_tables.append(np.interp(levels, CURVE_INPUTS, common))
        target_tables.append(np.interp(levels, curve, common))
    return np.stack(source_tables, 1, dtype="f4"), np.stack(target_tables, 1, dtype="f4")
