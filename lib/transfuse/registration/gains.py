"""Equalise brightness and tint across a focus stack, by one gain per frame and channel."""

import numpy as np
from numpy import ndarray as Array

from transfuse.registration.warping import Thumbnail

MIN_PIXEL_COUNT = 20  # well-exposed thumbnail pixels that a gain needs
MIN_LOG_GAIN, MAX_LOG_GAIN = 0.01, 1  # less is invisible, and more is not a change of lighting


def compute_log_values(thumbnail: Thumbnail, channel_count: int) -> Array:
    """Return (channel_count, h * w) logarithms; NaN where a pixel is invalid, dark or clipped."""
    has_channels = thumbnail.image.shape[2] == channel_count
    image = thumbnail.image if has_channels else thumbnail.luma[..., None]
    is_usable = thumbnail.valid_mask[..., None] & (image > 0.04) & (image < 0.97)
    return np.log(np.where(is_usable, image, np.nan)).reshape(-1, channel_count).T


def estimate_gains(
    thumbnails: list[Thumbnail], reference_index: int
) -> tuple[int, list[tuple[float, ...] | None]]:
    """Return the index of the frame of median brightness, and per-channel gains that match it.

    Defocus spreads light but keeps its sum, so registered `thumbnails` differ only by the
    lighting. A frame that needs no gain has None.
    """
    channel_count = min(thumbnail.image.shape[2] for thumbnail in thumbnails)
    log_levels = np.full((len(thumbnails), channel_count), np.nan)
    reference = compute_log_values(thumbnails[reference_index], channel_count)
    for index, thumbnail in enumerate(thumbnails):
        for channel, ratios in enumerate(compute_log_values(thumbnail, channel_count) - reference):
            ratios = np.sort(ratios[~np.isnan(ratios)])
            if len(ratios) >= MIN_PIXEL_COUNT:
                lower, median, upper = ratios[np.arange(1, 4) * len(ratios) // 4]
                # Three quarters of the pixels must agree on the direction of the change.
                log_levels[index, channel] = median if lower * upper > 0 else 0
    known_levels = np.nan_to_num(log_levels)
    median_index = np.argsort(known_levels.sum(axis=1))[len(thumbnails) // 2]  # of 2, the brighter
    log_gains = np.nan_to_num(known_levels[median_index] - log_levels)
    return int(median_index), [
        tuple(np.exp(gain).tolist()) if MIN_LOG_GAIN < np.abs(gain).max() < MAX_LOG_GAIN else None
        for gain in log_gains
    ]
