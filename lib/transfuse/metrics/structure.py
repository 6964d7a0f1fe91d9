"""The SSIM family. In each `LocalMoments`, A, B and F have the indices 0, 1 and 2."""

import cv2
import numpy as np

from transfuse.metrics.common import (
    Array,
    LocalMoments,
    UndefinedMetricError,
    average_over_windows,
    crop_to_valid,
    make_gaussian_kernel,
)

EPSILON = 2.0**-52
C1, C2 = 2.55**2, 7.65**2  # SSIM's stabilising constants, for grey levels in 0..255


def compute_ssim_map(
    moments: LocalMoments, i: int, j: int, covariance: Array, c1: float = C1, c2: float = C2
) -> Array:
    """Return the SSIM of images `i` and `j` in each window, given their local `covariance`."""
    mean, variance = moments.mean, moments.variance
    luminance = (2 * mean[i] * mean[j] + c1) / (mean[i] ** 2 + mean[j] ** 2 + c1)
    return luminance * (2 * covariance + c2) / (variance[i] + variance[j] + c2)


def ssim(A: Array, B: Array, F: Array) -> float:
    """The mean of SSIM(A, F) and SSIM(B, F), in -1..1."""

    def score_windows(*strips: Array) -> Array:
        moments = LocalMoments(strips, make_gaussian_kernel(11, 1.5))
        maps = [compute_ssim_map(moments, i, 2, moments.compute_covariance(i, 2)) for i in (0, 1)]
        return np.stack(maps)

    return average_over_windows(score_windows, (A, B, F), 11)


def q_y(A: Array, B: Array, F: Array) -> float:
    """F's weighted SSIM with both sources where they agree, and else with the closer; at most 1."""

    def score_windows(*strips: Array) -> Array:
        # The constants are smaller than the round-off in a variance, so flat windows are found
        # exactly, and those that are flat in both sources are excluded.
        box, levels = np.ones((7, 7), np.uint8), [x.astype(np.uint8) for x in strips]
        textured = [crop_to_valid(cv2.dilate(x, box) != cv2.erode(x, box), 7) for x in levels]
        moments = LocalMoments(strips, make_gaussian_kernel(7, 1.5))
        moments.variance = [v * mask for v, mask in zip(moments.variance, textured, strict=True)]

        def compare_images(i: int, j: int) -> Array:
            covariance = moments.compute_covariance(i, j) * (textured[i] & textured[j])
            return compute_ssim_map(moments, i, j, covariance, 2e-16, 2e-16)

        ab, af, bf = compare_images(0, 1), compare_images(0, 2), compare_images(1, 2)
        weight = moments.variance[0] / (moments.variance[0] + moments.variance[1])
        scores = np.where(ab >= 0.75, weight * af + (1 - weight) * bf, np.maximum(af, bf))
        return scores[textured[0] | textured[1]]

    return average_over_windows(score_windows, (A, B, F), 7)


def compute_mef_ssim_map(a: Array, b: Array, f: Array) -> Array:
    """Return one scale of MEF-SSIM in each 11x11 window of three float64 strips.

    The desired patch is αa + βb, so local moments replace the reference code's loop over patches.
    """

    def sum_windows(x: Array) -> Array:  # these sums are exact, so a flat window gives exactly 0
        return crop_to_valid(cv2.boxFilter(x, -1, (11, 11), normalize=False), 11)

    sum_a, sum_b = sum_windows(a), sum_windows(b)
    aa, bb, ab = (
        (121 * sum_windows(x * y) - sum_x * sum_y) / 121
        for x, y, sum_x, sum_y in ((a, a, sum_a, sum_a), (b, b, sum_b, sum_b), (a, b, sum_a, sum_b))
    )
    norm_a, norm_b = np.sqrt(aa), np.sqrt(bb)
    norm_of_sum = np.sqrt(np.maximum(aa + bb + 2 * ab, 0))
    consistency = (norm_of_sum + EPSILON) / (norm_a + norm_b + EPSILON)
    exponent = np.minimum(np.tan(np.pi / 2 * np.minimum(consistency, 1 - EPSILON)), 10)
    c_a, c_b = norm_a + 0.001, norm_b + 0.001
    alpha, beta = ((cv2.exp(exponent * cv2.log(c / 11)) + EPSILON) / c for c in (c_a, c_b))

    def combine_moments(xx: Array, yy: Array, xy: Array) -> Array:
        return alpha * alpha * xx + beta * beta * yy + 2 * alpha * beta * xy

    length = np.sqrt(np.maximum(combine_moments(aa, bb, ab), 0))
    gain = np.where(length > 0, np.maximum(c_a, c_b) / length, 0)
    moments = LocalMoments((a, b, f), make_gaussian_kernel(11, 1.5))
    var_a, var_b, var_f = moments.variance
    cov_ab, cov_af, cov_bf = (moments.compute_covariance(*ij) for ij in ((0, 1), (0, 2), (1, 2)))
    variance = gain**2 * combine_moments(var_a, var_b, cov_ab)
    covariance = gain * (alpha * cov_af + beta * cov_bf)
    return (2 * covariance + C2) / (variance + var_f + C2)


def downsample_by_two(image: Array) -> Array:
    """Return the float64 means of 2x2 blocks. An odd side repeats its last row or column."""
    padded = np.pad(image, ((0, len(image) % 2), (0, image.shape[1] % 2)), "edge").astype(float)
    return cv2.resize(padded, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def mef_ssim(A: Array, B: Array, F: Array) -> float:
    """F's structural similarity, over three scales, to the sources' strongest patches, in 0..1."""
    images, score = [A, B, F], 1.0
    for weight in (0.0448, 0.2856, 0.3001):
        if (Q := average_over_windows(compute_mef_ssim_map, images, 11)) < 0:
            raise UndefinedMetricError(
                "the structure is reversed, and a negative score has no real power"
            )
        score *= Q ** (weight / 0.6305)
        images = [downsample_by_two(image) for image in images]
    return score
