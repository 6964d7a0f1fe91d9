"""Feature mutual information (FMI; Haghighat and Razian 2014).

Each 3x3 window of a feature image is read as a distribution over nine bins. FMI is the normalised
mutual information of a source's window and the fused image's, averaged over windows and sources.
"""

from collections.abc import Callable, Iterable
from functools import cache

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from transfuse.metrics.common import Array, average_over_windows

BIN_COUNT = 9
BINS = np.arange(BIN_COUNT, dtype=np.float32)[:, None]
MEYER_TAP_COUNT = 102
BLOCK_SIZE = 16  # wavelet coefficients per matrix product


def sum_over_bins(x: Array, y: Array) -> Array:
    """Return Σ xy along the first axis: (K, N) and (K, N) to (N,)."""
    return np.einsum("kn,kn->n", x, y)


def compute_entropy(p: Array) -> Array:
    """Return -Σ p ln|p| along the first axis, with 0 ln 0 = 0: (K, N) to (N,)."""
    magnitude = np.abs(p)
    magnitude += np.float32(1e-30)
    return -sum_over_bins(p, cv2.log(magnitude, magnitude))


class WindowDistributions:
    """The N 3x3 windows of a float64 strip, each as a distribution `p` of shape (9, N).

    The strip is flattened, so that every array is contiguous. The last two windows of each row
    therefore wrap around, and the caller discards them. Pixels are compared in float64; the
    distributions are float32, whose errors average to about 1e-8.
    """

    def __init__(self, strip: Array) -> None:
        self.width, self.pixels = strip.shape[1], np.append(strip, (0, 0))
        self.offsets = np.array([y * self.width + x for x in range(3) for y in range(3)])
        self.minimum = self.reduce_windows(np.minimum, self.pixels)
        window_count = len(self.minimum)

        self.p = np.empty((BIN_COUNT, window_count), np.float32)
        for offset, probabilities in zip(self.offsets, self.p, strict=True):
            probabilities[:] = self.pixels[offset : offset + window_count] - self.minimum
        total = self.p.sum(axis=0)
        self.is_flat = total == 0
        self.p /= total + self.is_flat
        self.p[:, np.flatnonzero(self.is_flat)] = 1 / BIN_COUNT  # the uniform distribution

        self.centred = self.p - np.float32(1 / BIN_COUNT)
        self.norm = np.sqrt(sum_over_bins(self.centred, self.centred)) + self.is_flat
        deviations = BINS - np.einsum("k,kn->n", BINS[:, 0], self.p)
        self.bin_sd = np.sqrt(sum_over_bins(self.p, np.square(deviations, out=deviations)))
        self.entropy = compute_entropy(self.p)

    def reduce_windows(self, combine: np.ufunc, values: Array) -> Array:
        """Combine the nine `values` of each window, (N,). They are laid out like `pixels`."""
        rows = combine(combine(values[:-2], values[1:-1]), values[2:])
        width = self.width
        return combine(combine(rows[: -2 * width], rows[width:-width]), rows[2 * width :])


def compute_cdf(p: Array) -> Array:
    """Return cumulative sums that start at 0: (9, N) to (10, N). `cumsum` is slow on this shape."""
    cdf = np.empty((BIN_COUNT + 1, p.shape[1]), p.dtype)
    cdf[0] = 0
    for k in range(BIN_COUNT):
        np.add(cdf[k], p[k], out=cdf[k + 1])
    return cdf


def compute_monotone_coupling(p: Array, q: Array) -> tuple[Array, Array, Array]:
    """Couple the distributions `p` and `q` (9, N) so that their bins have the largest covariance.

    That joint distribution has the CDF min(P_i, Q_j). Only 17 of its 81 cells can hold mass: they
    form a staircase, with one cell ending at each step of P or Q. Returns the mass of those cells
    (17, N), the mass p_i q_j that independence gives them (17, N), and the covariance (N,).
    """
    P, Q, window_count = compute_cdf(p), compute_cdf(q), p.shape[1]
    q_precedes = (Q[None, 1:-1] < P[1:-1, None]).view(np.uint8)  # (8 steps of P, 8 steps of Q, N)
    # For the cell that ends at each step, the bin of the other distribution. P's ninth step is 1.
    q_bins = np.full(p.shape, BIN_COUNT - 1, np.uint8)
    q_precedes.sum(axis=1, dtype=np.uint8, out=q_bins[:-1])
    p_bins = BIN_COUNT - 1 - q_precedes.sum(axis=0, dtype=np.uint8)

    coupled, independent = np.empty((2, 2 * BIN_COUNT - 1, window_count), np.float32)
    window_indices = np.arange(window_count, dtype=np.int32)
    for cells, own, own_cdf, other, other_cdf, other_bins in (
        (slice(None, BIN_COUNT), p, P, q, Q, q_bins),
        (slice(BIN_COUNT, None), q[:-1], Q[:-1], p, P, p_bins),
    ):
        flat_index = other_bins.astype(np.int32)  # its products are faster than those of int64
        flat_index *= window_count
        flat_index += window_indices
        flat_index = flat_index.astype(np.intp)
        start = other_cdf.take(flat_index, out=coupled[cells], mode="wrap")
        np.maximum(own_cdf[:-1], start, out=start)
        np.subtract(own_cdf[1:], start, out=coupled[cells])
        other.take(flat_index, out=independent[cells], mode="wrap")
        independent[cells] *= own

    # Hoeffding's formula, Σ_ij min(P_i, Q_j) - P_i Q_j. A step of one CDF is the minimum once for
    # each later step of the other.
    P_steps, Q_steps = P[1:-1], Q[1:-1]
    covariance = sum_over_bins(P_steps, (BIN_COUNT - 1 - q_bins[:-1]).astype(np.float32))
    covariance += sum_over_bins(Q_steps, (BIN_COUNT - 1 - p_bins).astype(np.float32))
    covariance -= P_steps.sum(axis=0) * Q_steps.sum(axis=0)
    return coupled, independent, covariance


def compute_normalised_information(x: WindowDistributions, y: WindowDistributions) -> Array:
    """Return 2 I(x, y) / (H(x) + H(y)) for each window, shape (N,).

    The joint distribution mixes independence with the monotone coupling, in the proportion that
    gives it the correlation of the two windows.
    """
    correlation = sum_over_bins(x.centred, y.centred) / (x.norm * y.norm)
    is_negative = (correlation < 0).astype(np.float32)
    q = is_negative * y.p[::-1] + (1 - is_negative) * y.p  # reversal gives the opposite coupling
    coupled, independent, max_covariance = compute_monotone_coupling(x.p, q)
    covariance = np.abs(correlation) * x.bin_sd * y.bin_sd
    mix = np.where((covariance > 0) & (max_covariance > 0), covariance / max_covariance, 0)

    # The entropy of (1 - mix) p q has a closed form. Only the staircase's cells differ from it.
    marginal_entropy = x.entropy + y.entropy
    joint_entropy = (1 - mix) * marginal_entropy + compute_entropy((1 - mix)[None])
    independent *= 1 - mix
    coupled *= mix
    coupled += independent
    joint_entropy += compute_entropy(coupled) - compute_entropy(independent)
    information = np.where(marginal_entropy > 0, 2 - 2 * joint_entropy / marginal_entropy, 0)
    return np.where(x.is_flat & y.is_flat, 1, information)


def find_copied_windows(
    a: WindowDistributions, b: WindowDistributions, f: WindowDistributions
) -> Array:
    """Return masks (2, N) of the windows of A, and of B, that the reference finds equal to F's."""
    a_copied = a.reduce_windows(np.logical_and, a.pixels == f.pixels)
    b_copied = a_copied & b.reduce_windows(np.logical_and, b.pixels == f.pixels)
    # Unless A was copied, the reference code has rescaled F's window to 0..1 before it compares
    # B's. Only a window of B that contains a 1 can then be equal.
    candidates = np.flatnonzero(~a_copied & b.reduce_windows(np.logical_or, b.pixels == 1))
    indices = b.offsets[:, None] + candidates
    shifted = f.pixels[indices] - f.minimum[candidates]
    rescaled = np.where(f.is_flat[candidates], 1, shifted / shifted.max(axis=0))
    b_copied[candidates] = (b.pixels[indices] == rescaled).all(axis=0)
    return np.array([a_copied, b_copied])


def score_windows(*strips: Array) -> Array:
    """Score each window of A, and of B, against that of F. A copied window scores 1."""
    a, b, f = map(WindowDistributions, strips)
    information = [compute_normalised_information(source, f) for source in (a, b)]
    scores = np.where(find_copied_windows(a, b, f), 1, information)
    return scores.reshape(2, -1, strips[0].shape[1])[..., :-2]


def compute_fmi(features: Iterable[Array]) -> float:
    """Return the FMI of the two-dimensional feature images of A, B and F."""
    return average_over_windows(score_windows, list(features), 3, strip_pixels=1 << 14)


@cache
def make_meyer_filters() -> Array:
    """Return the low-pass and high-pass filters (2, 102) of MATLAB's discrete Meyer wavelet.

    PyWavelets' version has 62 taps, and shifts FMI by 9%.
    """
    omega = 2 * np.pi * np.arange(-512, 512) / 1024
    t = np.clip(3 * np.abs(omega) / np.pi - 1, 0, 1)
    response = np.cos(np.pi / 2 * t**4 * (35 - 84 * t + 70 * t**2 - 20 * t**3))
    taps = (np.cos(np.arange(-50, 51)[:, None] * omega) * response).sum(axis=1)
    low_pass = np.append(0, taps * np.sqrt(2) / taps.sum())
    return np.array([low_pass, low_pass[::-1] * (-1.0) ** np.arange(1, MEYER_TAP_COUNT + 1)])


def transform_columns(image: Array) -> Array:
    """Apply one level of the Meyer transform to each column, with symmetric padding.

    Maps (H, W) to (2 ⌊(H + 101) / 2⌋, W), the approximation above the detail. As a matrix product
    it is several times faster than PyWavelets' loop over so long a filter.
    """
    output_count = (len(image) + MEYER_TAP_COUNT - 1) // 2
    # Row k of this matrix yields output k of a block, so each product serves several outputs.
    block_matrix = np.zeros((2, BLOCK_SIZE, MEYER_TAP_COUNT + 2 * BLOCK_SIZE - 2))
    for k in range(BLOCK_SIZE):
        block_matrix[:, k, 2 * k : 2 * k + MEYER_TAP_COUNT] = make_meyer_filters()[:, ::-1]
    block_length, width = block_matrix.shape[-1], image.shape[1]
    margins = MEYER_TAP_COUNT - 2, block_length
    padded = np.pad(np.ascontiguousarray(image, float), (margins, (0, 0)), "symmetric")
    blocks = sliding_window_view(padded, block_length, axis=0)[:: 2 * BLOCK_SIZE].swapaxes(1, 2)
    bands = (block_matrix[:, None] @ blocks).reshape(2, -1, width)
    return bands[:, :output_count].reshape(-1, width)


def compute_wavelet_features(image: Array) -> Array:
    """Return the four wavelet bands of `image` as one mosaic, scaled to 0..1."""
    bands = transform_columns(transform_columns(image).T).T
    (ll, lh), (hl, hh) = (np.hsplit(half, 2) for half in np.vsplit(bands, 2))
    mosaic = np.ascontiguousarray(np.block([[ll, hl], [lh, hh]]))
    return (mosaic - mosaic.min()) / (np.ptp(mosaic) or 1)


def analyse_sources(A: Array, B: Array) -> list[Array]:
    """Return the part of `fmi_wavelet` that does not depend on F."""
    return [compute_wavelet_features(A), compute_wavelet_features(B)]


def fmi_pixel(A: Array, B: Array, F: Array) -> float:
    """FMI of the grey levels."""
    return compute_fmi((A, B, F))


def fmi_gradient(A: Array, B: Array, F: Array) -> float:
    """FMI of the horizontal gradients."""
    return compute_fmi(np.gradient(image.astype(float), axis=1) for image in (A, B, F))


def fmi_dct(A: Array, B: Array, F: Array) -> float:
    """FMI of the DCT coefficients."""
    return compute_fmi(fft.dctn(image, norm="ortho") for image in (A, B, F))


def fmi_wavelet(A: Array, B: Array, F: Array, analyse: Callable = analyse_sources) -> float:
    """FMI of the Meyer wavelet coefficients."""
    return compute_fmi([*analyse(A, B), compute_wavelet_features(F)])
