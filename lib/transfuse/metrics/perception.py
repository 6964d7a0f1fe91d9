"""Metrics built on models of human vision."""

from collections.abc import Callable, Sequence
from functools import partial

import cv2
import numpy as np
from scipy import fft

from transfuse.metrics.common import (
    Array,
    LocalMoments,
    average_over_windows,
    compute_min_max_ratio,
    compute_sobel_gradients,
    filter_same,
    filter_valid,
    get_dft_frequencies,
    make_gaussian_kernel,
    stretch_to_uint8,
    sum_over_strips,
    sum_products,
)


def fit_distortion_model(moments: LocalMoments, source_index: int) -> tuple[Array, Array, Array]:
    """Model F in each window as gain x source + distortion.

    Returns the gain, the source's variance and the distortion's variance.
    """
    var_x, var_f = (v * (v >= 1e-10) for v in (moments.variance[source_index], moments.variance[2]))
    covariance = moments.compute_covariance(source_index, 2)
    gain = covariance / (var_x + 1e-10) * ((var_x > 0) & (var_f > 0) & (covariance >= 0))
    return gain, var_x, np.maximum(var_f - gain * covariance, 1e-10)


def sum_information(gain: Array, variance: Array, distortion: Array, noise: float) -> Array:
    """Return the information that a viewer gets through F, and directly from the source."""
    through_fused = cv2.log(1 + gain**2 * variance / (distortion + noise))
    return np.array([through_fused.sum(), cv2.log(1 + variance / noise).sum()]) / np.log(10)


def sum_at_each_scale(sum_terms: Callable[[LocalMoments], Array], images: Sequence[Array]) -> Array:
    """Return the total of `sum_terms(local moments)` at each of four scales, finest first."""

    def process_strip(kernel: Array, *strips: Array) -> Array:
        return sum_terms(LocalMoments(strips, kernel))

    totals = list[Array]()
    for size in (17, 9, 5, 3):
        kernel = make_gaussian_kernel(size, size / 5)
        if totals:
            images = [filter_valid(x.astype(float), kernel)[::2, ::2].copy() for x in images]
        totals.append(sum_over_strips(partial(process_strip, kernel), images, size))
    return np.array(totals)


def viff(A: Array, B: Array, F: Array) -> float:
    """Visual information fidelity for fusion: 1 for a perfect copy, more with added contrast."""

    def sum_terms(moments: LocalMoments) -> Array:
        a, b = fit_distortion_model(moments, 0), fit_distortion_model(moments, 1)
        uses_a = a[0] < b[0]
        gain, variance, distortion = (np.where(uses_a, x, y) for x, y in zip(a, b, strict=True))
        return sum_information(gain, variance, distortion, 0.005 * 255**2) + 1e-7 * gain.size

    through_fused, direct = sum_at_each_scale(sum_terms, (A, B, F)).T
    return np.average(through_fused / direct, weights=(1, 0, 0.15, 1))


def vifp_sum(A: Array, B: Array, F: Array) -> float:
    """The sum of F's pixel-domain visual information fidelity to A and to B."""

    def sum_terms(moments: LocalMoments) -> Array:
        return np.array([sum_information(*fit_distortion_model(moments, k), 2) for k in (0, 1)])

    through_fused, direct = sum_at_each_scale(sum_terms, (A, B, F)).sum(axis=0).T
    return (through_fused / direct).sum()


def compute_radial_frequencies(height: int, width: int) -> Array:
    """Return cycles per image for each bin of a real DFT, shape (height, width // 2 + 1)."""
    return cv2.sqrt(get_dft_frequencies(height)[:, None] ** 2 + np.arange(width // 2 + 1) ** 2)


def apply_frequency_response(image: Array, response: Array) -> Array:
    """Filter `image` (H, W) by multiplying its real DFT with `response`."""
    return fft.irfft2(fft.rfft2(image) * response, image.shape)


def sum_blocks(image: Array) -> Array:
    """Return the sum of each 16x16 block. Blocks at the lower and right borders may be smaller."""
    for axis in (1, 0):
        image = np.add.reduceat(image, np.arange(0, image.shape[axis], 16), axis=axis)
    return image


def q_cv(A: Array, B: Array, F: Array) -> float:
    """The visible squared error of F, weighted by each source's edge saliency. Lower is better."""
    A, B, F = map(stretch_to_uint8, (A, B, F))
    r = 0.144 * compute_radial_frequencies(*F.shape) / 4
    sensitivity = 2.6 * (0.0192 + r) * cv2.exp(-cv2.pow(r, 1.1))

    def sum_terms(source: Array) -> tuple[float, float]:
        squared_gradient = np.add(*map(np.square, compute_sobel_gradients(source)))
        saliency = sum_blocks(squared_gradient * squared_gradient * cv2.sqrt(squared_gradient))
        visible_error = apply_frequency_response(source.astype(float) - F, sensitivity)
        return sum_products(saliency, sum_blocks(visible_error**2) / 256), saliency.sum()

    total_error, total_weight = np.add(sum_terms(A), sum_terms(B))
    return total_error / total_weight


def compute_masked_contrast(image: Array, sensitivity: Array) -> Array:
    """Return Chen and Blum's perceived local contrast of `image`, shape (H, W)."""
    offsets = np.arange(-15, 16)
    narrow, wide = (np.exp(-(offsets**2) / (2 * s**2)) / np.sqrt(2 * np.pi) / s for s in (2, 4))
    visible = apply_frequency_response(stretch_to_uint8(image), sensitivity)
    C = np.abs(filter_same(visible, narrow) / filter_same(visible, wide) - 1)
    return C * C * C / (C * C + 1e-4)


def analyse_sources(A: Array, B: Array) -> tuple[Array, Array, Array]:
    """Return the part of `q_cb` that does not depend on F: the sensitivity, and two contrasts."""
    r = compute_radial_frequencies(*A.shape) / 15
    sensitivity = np.exp(-((r / 15.387) ** 2)) - 0.7622 * np.exp(-((r / 1.3456) ** 2))
    a, b = (compute_masked_contrast(source, sensitivity) for source in (A, B))
    return sensitivity, a, b


def q_cb(A: Array, B: Array, F: Array, analyse: Callable = analyse_sources) -> float:
    """The fraction of the sources' perceived contrast that F preserves, in 0..1."""

    def score_pixels(a: Array, b: Array, f: Array) -> Array:
        preserved = a * a * compute_min_max_ratio(a, f) + b * b * compute_min_max_ratio(b, f)
        return preserved / (a * a + b * b)

    sensitivity, a, b = analyse(A, B)
    return average_over_windows(score_pixels, (a, b, compute_masked_contrast(F, sensitivity)), 1)
