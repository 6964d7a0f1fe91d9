"""Prediction of one frame of a bracket from another, for the pixels that have to be replaced."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy import ndarray as Array

from transfuse.registration.colour_table import fit_colour_table, sample_colour_table
from transfuse.registration.histogram_matching import (
    CLIPPING_LEVEL,
    CURVE_INPUTS,
    Curve,
    apply_tone_curves,
    fit_tone_curves,
    match_channels,
)
from transfuse.registration.warping import (
    build_resize_transform,
    build_translation,
    limit_size,
    warp_image,
)

SAMPLE_SIDE = 256  # the longer side of the pixel grid that a mapping is fitted on
GAIN_SIDE = 64  # the longer side of the local gain
HIGHLIGHT_LEVEL = 0.8  # from here to `CLIPPING_LEVEL`, per-channel curves are faded out
OFF_WHITE_RANGE = 0.6, 0.8  # a highlight becomes off-white as its weakest channel crosses this
SHADOW_QUANTILE = 0.015  # a curve is unreliable below this quantile of its samples
EDGE_CONTRAST = 0.1  # between neighbouring samples; such a sample counts half in a colour table
SHOULDER_RANGE = 0.5, 0.7  # a sample whose neighbours all cross this is on a gradient to white
SMOOTHED_RANGE = 0.7, 0.85  # the gain of a pixel whose luma crosses this is blurred
DARK_OFFSET = 0.02  # added to both terms of a ratio of intensities, so that it is 1 near black
SQUARE = np.ones((3, 3), np.uint8)


def extrapolate_smoothly(values: Array, weights: Array) -> Array:
    """Fill the pixels of `values` whose `weights` are below 1 from their surroundings.

    Both are float32 of one shape, (h, w) or (h, w, channels); weights are on 0..1. This is
    push-pull interpolation: each level of a Gaussian pyramid fills the gaps in the next finer one.
    """
    if max(values.shape[:2]) <= 2:
        mean = (values * weights).sum((0, 1)) / (weights.sum((0, 1)) + 1e-6)
        return np.asarray(np.zeros_like(values) + mean)
    weighted, coarse_weights = cv2.pyrDown(values * weights), cv2.pyrDown(weights)
    coarse = extrapolate_smoothly(
        weighted / (coarse_weights + 1e-6), np.minimum(2 * coarse_weights, 1)
    )
    upsampled = cv2.pyrUp(coarse, dstsize=values.shape[1::-1])
    return np.asarray(weights * values + (1 - weights) * upsampled)


def compute_channel_max(image: Array) -> Array:
    """Return the (h, w) maximum over the channels of an (h, w, channels) image."""
    first, *others = cv2.split(image)
    for channel in others:
        first = cv2.max(first, channel)
    return first


def compute_ramp(values: Array, start: float, stop: float) -> Array:
    """Return (h, w, 1) weights that rise linearly from 0 at `start` to 1 at `stop`."""
    return np.clip((values - start) / (stop - start), 0, 1)[..., None]


def limit_highlight_slope(curve: Curve, start: float = 0.9, max_slope: float = 2) -> Curve:
    """Replace `curve` above the input `start` by a straight line of at most `max_slope`.

    A darkening curve jumps at the clipping level, which would outline every clipped region.
    """
    index = int(start * len(curve))
    end = min(curve[-1], curve[index] + max_slope * (1 - start))
    line = np.linspace(curve[index], end, len(curve) - index, dtype=np.float32)
    return np.concatenate([curve[:index], line])


def map_colours(curves: list[Curve], source: Array) -> Array:
    """Map (h, w, channels) `source` on 0..1 to the target's exposure, keeping highlights' hue.

    Near clipping the curves are steep, and each channel clips at a different point, so they would
    turn an off-white into a strong colour. There, they determine only the luma. A saturated colour
    keeps the curves, since its clipped channel would falsify the ratios between channels.
    """
    mapped = apply_tone_curves(curves, source)
    gradual = apply_tone_curves([limit_highlight_slope(curve) for curve in curves], source)
    gain = (match_channels(gradual, 1) + 1e-4) / (match_channels(source, 1) + 1e-4)
    weights = compute_ramp(compute_channel_max(source), HIGHLIGHT_LEVEL, CLIPPING_LEVEL)
    channel_min = 1 - compute_channel_max(1 - source)
    weights *= compute_ramp(channel_min, *OFF_WHITE_RANGE) * (gain < 1)
    return np.asarray(mapped + weights * (source * gain - mapped))


def suppress_chroma_noise(mapped: Array, source: Array) -> Array:
    """Blur the chroma of `mapped` where it is over 4 times as bright as its `source`."""
    luma = match_channels(mapped, 1)
    weights = compute_ramp((luma / (match_channels(source, 1) + 1e-4))[..., 0], 4, 8)
    if mapped.shape[2] == 1 or not weights.any():
        return mapped
    chroma = mapped - luma
    return np.asarray(mapped + weights * (cv2.blur(chroma, (5, 5)) - chroma))


def smooth_highlights(mapped: Array, source: Array, clipping: Array) -> tuple[Array, Array]:
    """Return `mapped` and `clipping`, the gain and the weights blurred among darkened highlights.

    The mapping is steep there, so it would turn noise into a ragged outline of the clipped region.
    """
    luma = match_channels(source, 1)
    gain = (match_channels(mapped, 1).clip(0) + 1e-4) / (luma + 1e-4)
    weights = compute_ramp(luma[..., 0], *SMOOTHED_RANGE) * (gain < 1)
    if not weights.any():
        return mapped, clipping
    total = np.atleast_3d(cv2.blur(weights, (9, 9))) + 1e-6

    def blur_values(values: Array) -> Array:
        mean = np.atleast_3d(cv2.blur(values * weights, (9, 9))) / total
        return np.asarray(values + weights * (mean - values))

    return mapped * (blur_values(gain) / gain), blur_values(clipping)


def limit_shadow_gain(curve: Curve, samples: Array) -> Curve:
    """Keep a brightening `curve` at or below proportional beneath the darkest of its `samples`.

    Glare and noise dominate the darkest pixels. Their steep part of the curve would lift the weak
    channels of a saturated colour, and so desaturate it.
    """
    if len(samples) == 0:
        return curve
    index = int(np.quantile(samples, SHADOW_QUANTILE) * (len(curve) - 1))
    if curve[index] <= CURVE_INPUTS[index]:
        return curve
    proportional = np.linspace(0, curve[index], index, endpoint=False, dtype=np.float32)
    return np.concatenate([np.minimum(curve[:index], proportional), curve[index:]])


def compute_clipping_weights(source: Array) -> Array:
    """Return (h, w, 1) weights that approach 1 where `source` is white, and so has no detail."""
    return compute_ramp(match_channels(source, 1)[..., 0], 0.9, 1)


def fit_smooth_field(values: Array, weights: Array, max_side: int) -> Array:
    """Average (h, w, channels) `values` by (h, w, 1) `weights` onto a coarse grid without gaps."""
    size = limit_size(values.shape, max_side)[::-1]
    weights = match_channels(weights, values.shape[2])
    weighted, coarse_weights = (
        cv2.resize(x, size, interpolation=cv2.INTER_AREA) for x in (values * weights, weights)
    )
    field = extrapolate_smoothly(weighted / (coarse_weights + 1e-6), coarse_weights / 2)
    return np.atleast_3d(field)


def fit_colour_offsets(source: Array, residuals: Array, weights: Array) -> Array | None:
    """Return the colour table that predicts (h, w, 3) `residuals` from `source`; None if grey.

    Besides the (h, w, 1) `weights`, edges count less: misregistration would desaturate them.
    """
    if source.shape[2] == 1:
        return None
    contrast = compute_channel_max(cv2.morphologyEx(source, cv2.MORPH_GRADIENT, SQUARE))
    weights = weights[..., 0] / (1 + (contrast / EDGE_CONTRAST) ** 2)
    colours, offsets = (image[::2, ::2].reshape(-1, 3) for image in (source, residuals))
    return fit_colour_table(colours, offsets, weights[::2, ::2].ravel())


def fit_highlight_offsets(
    source: Array, target: Array, predicted: Array, static_weights: Array, white: Array
) -> Array:
    """Return the smooth field that corrects `predicted` where `source` is clipped.

    Static clipped pixels measure it. Where `source` approaches white gradually, the scene has only
    just reached the clipping level, so the field continues the prediction there and leaves no step
    along the clipped outline. `white` is the curves' prediction for a clipped pixel.
    """
    clipping, luma = compute_clipping_weights(source), match_channels(source, 1)
    is_near_clipping = np.atleast_3d(cv2.dilate(clipping, SQUARE, iterations=3)) > 0
    is_outline = is_near_clipping & (clipping == 0)
    shoulder = compute_ramp(cv2.erode(luma, SQUARE), *SHOULDER_RANGE) * is_outline
    # The prediction extrapolated to white, as if it grew with the square of the source's luma.
    continued = match_channels(predicted, 1) / np.maximum(luma, SHOULDER_RANGE[0]) ** 2
    # Least squares for an offset that is applied in proportion to `clipping`. That amplifies the
    # residual of a partly clipped pixel, so only its luma counts in full.
    luma_residuals = match_channels(target - predicted, 1)
    residuals = luma_residuals + clipping**2 * (target - predicted - luma_residuals)
    weights = static_weights * clipping**2 + shoulder
    sums = static_weights * clipping * residuals + shoulder * (continued - white)
    return fit_smooth_field(sums / (weights + 1e-6), weights, SAMPLE_SIDE)


@dataclass
class ExposureMapping:
    """Tone curves from a source frame to a target frame, with three corrections.

    `colour_offsets` corrects the curves for the colours that static pixels have.
    `gain_offsets` hides seams due to glare and local tone mapping. It scales all channels alike, so
    it cannot change a hue. `highlight_offsets` applies where the source is clipped to white, and
    continues the target's nearest highlights there.
    """

    curves: list[Curve]
    colour_offsets: Array | None  # see `colour_table`; None for grey frames
    gain_offsets: Array  # (h, w, 1): the gain minus 1
    highlight_offsets: Array  # (h, w, channels)

    @classmethod
    def fit(cls, source: Array, target: Array, static_mask: Array) -> "ExposureMapping":
        """Fit to registered uint8 (h, w, channels) frames, within the (h, w) bool `static_mask`."""
        size = limit_size(target.shape, SAMPLE_SIDE)[::-1]
        source, target, weights = (
            np.atleast_3d(cv2.resize(x, size, interpolation=cv2.INTER_NEAREST_EXACT))
            * np.float32(1 / 255)
            for x in (source, target, static_mask * np.uint8(255))
        )
        static_mask = weights[..., 0] > 0
        curves = [
            limit_shadow_gain(curve, source[..., channel][static_mask])
            for channel, curve in enumerate(fit_tone_curves(source, target, static_mask))
        ]
        predicted, clipping = map_colours(curves, source), compute_clipping_weights(source)
        static_weights, weights = weights, weights * (1 - clipping)
        if (colour_offsets := fit_colour_offsets(source, target - predicted, weights)) is not None:
            predicted += (1 - clipping) * sample_colour_table(colour_offsets, source)
            predicted = predicted.clip(0, 1)
        actual_luma, predicted_luma = (match_channels(x, 1) for x in (target, predicted))
        gains = ((actual_luma + DARK_OFFSET) / (predicted_luma + DARK_OFFSET)).clip(0.5, 2)
        gain_offsets = fit_smooth_field(gains - 1, weights, GAIN_SIDE)
        predicted *= 1 + (1 - clipping) * np.atleast_3d(cv2.resize(gain_offsets, size))
        white = map_colours(curves, np.ones_like(source[:1, :1]))
        highlight_offsets = fit_highlight_offsets(source, target, predicted, static_weights, white)
        return cls(curves, colour_offsets, gain_offsets, highlight_offsets)

    def predict(self, source: Array, origin: tuple[int, int], frame_size: tuple[int, int]) -> Array:
        """Predict the target from a tile of the source, both (h, w, channels) float32 on 0..1.

        The tile starts at `origin` = (row, column) in a frame of `frame_size` = (height, width).
        """
        gain_offsets, highlight_offsets = (
            np.atleast_3d(upscale_tile(field, origin, source.shape, frame_size))
            for field in (self.gain_offsets, self.highlight_offsets)
        )
        predicted, clipping = map_colours(self.curves, source), compute_clipping_weights(source)
        if self.colour_offsets is not None:
            predicted += (1 - clipping) * sample_colour_table(self.colour_offsets, source)
        predicted = suppress_chroma_noise(predicted, source)
        predicted, clipping = smooth_highlights(predicted, source, clipping)
        predicted += (1 - clipping) * gain_offsets * predicted + clipping * highlight_offsets
        return predicted.clip(0, 1)


def upscale_tile(
    field: Array, origin: tuple[int, int], tile_size: tuple[int, ...], frame_size: tuple[int, int]
) -> Array:
    """Return the tile at `origin` of `field` resized bilinearly to `frame_size`."""
    transform = build_resize_transform(frame_size, field.shape) @ build_translation(origin[::-1])
    return warp_image(field, transform, tile_size, cv2.INTER_LINEAR, cv2.BORDER_REPLICATE)
