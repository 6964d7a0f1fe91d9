"""Metrics of how much of the sources' edge information reaches the fused image.

The three Sobel metrics differ in small conventions, which follow their reference codes.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import cv2
import numpy as np

from transfuse.metrics.common import (
    Array,
    apply_sigmoid,
    compute_min_max_ratio,
    compute_sobel_gradients,
    crop_to_valid,
    sum_over_strips,
    sum_products,
)

Edges = tuple[Array, Array]  # each pixel's strength g and angle θ
RIGHT_ANGLE = np.pi / 2


def sum_over_edges(
    sum_terms: Callable, to_polar: Callable, images: Sequence[Array], padding: Any = "constant"
) -> Array:
    """Return the total of `sum_terms(a, b, f)`, given each image's `to_polar(gx, gy)` in strips."""

    def process_strip(*strips: Array) -> Any:
        gradients = ([crop_to_valid(g, 3) for g in compute_sobel_gradients(x)] for x in strips)
        return sum_terms(*(to_polar(gx, gy) for gx, gy in gradients))

    padded = [np.pad(image, 1, padding) for image in images]
    return sum_over_strips(process_strip, padded, 3, strip_pixels=1 << 14)


def compute_magnitude(gx: Array, gy: Array) -> Array:
    """Return the length of each gradient vector."""
    return np.sqrt(gx * gx + gy * gy)


def compute_angle_agreement(theta_x: Array, theta_f: Array) -> Array:
    """Return 1 for parallel edges and 0 for perpendicular ones. Angles are in radians."""
    return np.abs(np.abs(theta_x - theta_f) - RIGHT_ANGLE) / RIGHT_ANGLE


def q_abf(A: Array, B: Array, F: Array) -> float:
    """The fraction of edge strength and orientation that F preserves, weighted over the image."""

    def to_polar(gx: Array, gy: Array) -> Edges:
        return compute_magnitude(gx, gy), np.where(gx == 0, RIGHT_ANGLE, np.arctan(-gy / gx))

    def sum_terms(a: Edges, b: Edges, f: Edges) -> Array:
        (g_f, theta_f), totals = f, np.zeros(2)
        for g, theta in (a, b):
            # Equal strengths give g_f and not 1: an error in the reference code.
            strength = np.where(g == g_f, g_f, compute_min_max_ratio(g, g_f))
            angle = 1 - np.abs(theta - theta_f) / RIGHT_ANGLE
            Q = apply_sigmoid(strength, 0.9994, 15, 0.5) * apply_sigmoid(angle, 0.9879, 22, 0.8)
            totals += sum_products(g, Q), g.sum()
        return totals

    preserved, total_weight = sum_over_edges(sum_terms, to_polar, (A, B, F))
    return preserved / total_weight


def q_g(A: Array, B: Array, F: Array) -> float:
    """Like `q_abf`, with other constants, and with the weights normalised at each pixel."""

    def to_polar(gx: Array, gy: Array) -> Edges:
        strength = np.maximum(compute_magnitude(gx, gy), 1e-5)
        return strength, np.arctan(gy / np.where(gx == 0, 1e-5, gx))

    def sum_terms(a: Edges, b: Edges, f: Edges) -> float:
        g_f, theta_f = f
        preserved = sum(
            g
            * apply_sigmoid(compute_min_max_ratio(g, g_f), 1, 10, 0.5)
            * apply_sigmoid(compute_angle_agreement(theta, theta_f), 1, 20, 0.75)
            for g, theta in (a, b)
        )
        return (preserved / (a[0] + b[0])).sum()

    return float(sum_over_edges(sum_terms, to_polar, (A, B, F))) / F.size


def n_abf(A: Array, B: Array, F: Array) -> float:
    """The edge information lost where F's edges are stronger than both sources', in 0..1."""

    def to_polar(gx: Array, gy: Array) -> Edges:
        return compute_magnitude(gx, gy) / 8, np.nan_to_num(np.arctan(gx / gy))

    def sum_terms(a: Edges, b: Edges, f: Edges) -> Array:
        (g_f, theta_f), totals = f, np.zeros(2)
        is_artifact = (g_f > a[0]) & (g_f > b[0])
        for g, theta in (a, b):
            Q_g = apply_sigmoid(np.nan_to_num(compute_min_max_ratio(g, g_f)), 0.9999, 19, 0.5)
            Q_theta = apply_sigmoid(compute_angle_agreement(theta, theta_f), 0.9995, 22, 0.5)
            loss = is_artifact * (1 - np.sqrt(Q_g * Q_theta))
            weight = np.where(g >= 2, g * np.sqrt(g), 0.001)
            totals += sum_products(loss, weight), weight.sum()
        return totals

    total_loss, total_weight = sum_over_edges(sum_terms, to_polar, (A, B, F), "reflect")
    return total_loss / total_weight


def compute_haar_bands(image: Array) -> tuple[Array, Array]:
    """Return one Haar level of (H, W): the approximation, and three details (3, H // 2, W // 2).

    An odd side loses its last row or column. For 8-bit images, float32 holds two levels exactly.
    """
    height, width = (side // 2 * 2 for side in image.shape)
    a, b, c, d = (image[y:height:2, x:width:2] * np.float32(0.5) for y in (0, 1) for x in (0, 1))
    return a + b + c + d, np.array([a + b - c - d, a - b + c - d, a - b - c + d], float)


def q_m(A: Array, B: Array, F: Array) -> float:
    """How exactly F copies the detail coefficients of two Haar levels, in 0..3."""
    images, score = (A, B, F), 1.0
    for exponent in (2 / 3, 1 / 3):
        images, details = zip(*map(compute_haar_bands, images), strict=True)
        *source_details, fused_details = details
        weights = [np.square(d).sum(axis=0) for d in source_details]
        errors = (np.abs(d - fused_details) for d in source_details)
        similarities = [reduce(np.add, map(cv2.exp, -error)) for error in errors]
        total_weight = sum(weight.sum() for weight in weights)
        score *= (sum(map(sum_products, similarities, weights)) / total_weight) ** exponent
    return score
