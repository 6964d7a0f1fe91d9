"""Q_P: the correlation of phase congruency (Kovesi) between the sources and the fused image."""

from collections.abc import Callable
from functools import lru_cache, reduce

import cv2
import numpy as np
from scipy import fft

from transfuse.base.parallel import parallel_map, split_into_strips
from transfuse.metrics.common import (
    Array,
    LocalMoments,
    UndefinedMetricError,
    apply_sigmoid,
    crop_to_valid,
    get_dft_frequencies,
    make_gaussian_kernel,
    sum_over_strips,
)

EPSILON = 1e-4
ORIENTATIONS = [k * np.pi / 6 for k in range(6)]  # radians
NOISE_FACTOR = (np.sqrt(np.pi / 2) + 2 * np.sqrt(2 - np.pi / 2)) / 1.7  # Rayleigh mean + 2 sd
MIN_CONGRUENCY = 0.1  # pixels of a source below this are not scored
WINDOW_SIZE = 11
STRIP_BYTES = 1 << 18  # of one complex response, so that a strip's temporaries stay in the cache
# To save memory, a larger image is analysed in float32 and on one thread.
MAX_FLOAT64_PIXELS = 2_000_000
MAX_CACHED_PIXELS = 500_000  # up to this size the latest filter bank is kept: 44 MB at most


class LogGaborBank:
    """The transfer functions for images of one shape: 4 `radial` (4, H, W) times 6 angular ones."""

    def __init__(self, shape: tuple[int, ...], dtype: type) -> None:
        v, u = (get_dft_frequencies(n) / (n - n % 2) for n in shape)
        # On an odd axis the reference code's low-pass filter is one bin off centre.
        v_low, u_low = (np.roll(get_dft_frequencies(n), -(n % 2)) / n for n in shape)
        low_pass = 1 / (1 + ((u_low**2 + v_low[:, None] ** 2) / 0.45**2) ** 15)
        log_radius = np.log(u**2 + v[:, None] ** 2) / 2  # -inf at zero frequency, which gives 0
        offsets = (log_radius + np.log(wavelength) for wavelength in 3 * 2.1 ** np.arange(4))
        bands = [low_pass * np.exp(offset**2 / (-2 * np.log(0.55) ** 2)) for offset in offsets]
        self.radial: Array = np.array(bands, dtype)
        self.direction: Array = np.arctan2(-v[:, None], u).astype(dtype)
        self.cached_angular: dict[float, Array] = {}
        if self.direction.size <= MAX_CACHED_PIXELS:
            self.cached_angular = {angle: self.get_angular(angle) for angle in ORIENTATIONS}
        self.noise_gains = {angle: self.compute_noise_gain(angle) for angle in ORIENTATIONS}

    def get_angular(self, angle: float) -> Array:
        """Return the angular transfer function (H, W) that is centred on `angle`."""
        if angle in self.cached_angular:
            return self.cached_angular[angle]
        distance = np.abs(self.direction - angle)
        return np.exp(np.minimum(distance, 2 * np.pi - distance) ** 2 / (-2 * (np.pi / 7.2) ** 2))

    def compute_noise_gain(self, angle: float) -> float:
        """Return the noise power of one orientation's four filters, relative to its finest."""
        angular = self.get_angular(angle)
        combined, finest = self.radial.sum(axis=0) * angular, self.radial[0] * angular
        mirrored = np.roll(combined[::-1, ::-1], 1, axis=(0, 1))
        even = (combined + mirrored) / 2  # Parseval's theorem, for the real part of the IDFT
        return np.square(even).sum(dtype=float) / np.square(finest).sum(dtype=float)


get_cached_bank = lru_cache(maxsize=1)(LogGaborBank)


def get_filter_bank(image: Array, single_precision: bool) -> LogGaborBank:
    """Return the filters for `image`. A data set of one small size builds them only once."""
    make_bank = get_cached_bank if image.size <= MAX_CACHED_PIXELS else LogGaborBank
    single_precision |= image.size > MAX_FLOAT64_PIXELS
    return make_bank(image.shape, np.float32 if single_precision else np.float64)


def invert_dft_in_place(spectrum: Array) -> None:
    """Apply the unnormalised inverse DFT. OpenCV's is faster if the sides have small factors."""
    if all((2 * 3 * 5 * 7 * 11 * 13) ** 16 % side == 0 for side in spectrum.shape):
        interleaved = spectrum.view(spectrum.real.dtype).reshape(*spectrum.shape, 2)
        cv2.idft(interleaved, interleaved)
    else:
        thread_count = cv2.getNumThreads()
        spectrum[:] = fft.ifft2(spectrum, norm="forward", overwrite_x=True, workers=thread_count)


def compute_median_power(response: Array) -> float:
    """Return the median of |response|². It partitions once, where `np.median` does so twice."""
    amplitudes = np.abs(response).ravel()
    middle = len(amplitudes) // 2
    # Non-negative floats are ordered as their bit patterns are, and integers compare faster.
    amplitudes.view(f"i{amplitudes.itemsize}").partition(middle)
    lower = amplitudes[middle] if len(amplitudes) % 2 else amplitudes[:middle].max()
    return (lower**2 + amplitudes[middle] ** 2) / 2


def accumulate_orientation(sums: Array, responses: Array, angle: float, threshold: float) -> None:
    """Add one orientation's complex `responses` (4, h, W) to the five `sums` (5, h, W).

    The sums are the energy above the noise `threshold`, the amplitude, and the xx, yy and xy
    second moments of phase congruency.
    """
    amplitudes, total = np.abs(responses), responses[0] + responses[1] + responses[2] + responses[3]
    length, amplitude = np.abs(total), amplitudes.sum(axis=0)
    phase_deviation = np.abs((responses * total.conj()).imag).sum(axis=0)
    energy = (length**2 - phase_deviation) / (length + EPSILON)
    frequency_spread = amplitude / (4 * (reduce(np.maximum, amplitudes) + EPSILON))
    energy = np.maximum(energy - threshold, 0)
    energy *= apply_sigmoid(frequency_spread, 1, 10, 0.5)
    squared_congruency = np.square(energy / amplitude)
    cos, sin = float(np.cos(angle)), float(np.sin(angle))
    sums[0] += energy
    sums[1] += amplitude
    weights = cos**2 / 3, sin**2 / 3, cos * sin / 6  # a quarter of xy, as in the reference
    for moment, weight in zip(sums[2:], weights, strict=True):
        cv2.scaleAdd(squared_congruency, weight, moment, dst=moment)


def compute_congruency_maps(image: Array, bank: LogGaborBank) -> list[Array]:
    """Return phase congruency and its largest and smallest moments, each padded with 5 zeros."""
    spectrum = fft.fft2(image.astype(bank.radial.dtype), norm="forward")
    height, width = image.shape
    strips = split_into_strips(height, width, STRIP_BYTES // spectrum.itemsize)

    def sum_orientations(angles: list[float]) -> Array:
        sums = np.zeros((5, *image.shape), bank.radial.dtype)
        responses = np.empty(bank.radial.shape, spectrum.dtype)
        for angle in angles:
            np.multiply(spectrum, bank.get_angular(angle), out=responses[-1])
            for radial, response in zip(bank.radial, responses, strict=True):
                invert_dft_in_place(np.multiply(responses[-1], radial, out=response))
            noise_power = compute_median_power(responses[0]) / np.log(2) * bank.noise_gains[angle]
            threshold = float(NOISE_FACTOR * np.sqrt(noise_power))
            for rows in strips:
                accumulate_orientation(sums[:, rows], responses[:, rows], angle, threshold)
        return sums

    is_parallel = image.size <= MAX_FLOAT64_PIXELS and cv2.getNumThreads() > 1
    groups = [ORIENTATIONS[:3], ORIENTATIONS[3:]] if is_parallel else [ORIENTATIONS]
    energy, amplitude, xx, yy, xy = reduce(np.add, parallel_map(sum_orientations, groups))
    gap = np.sqrt(xy**2 + (xx - yy) ** 2) + EPSILON
    maps = energy / (amplitude + EPSILON), (xx + yy + gap) / 2, (xx + yy - gap) / 2
    return [np.pad(feature_map, WINDOW_SIZE // 2) for feature_map in maps]


def correlate_maps(a_maps: list[Array], b_maps: list[Array], f_maps: list[Array]) -> float:
    """Return the product, over the three maps, of F's best local correlation with a source's.

    The candidates are A, B, and at each pixel whichever of them has the higher congruency.
    """
    pixel_count = np.count_nonzero(np.maximum(a_maps[0], b_maps[0]) > MIN_CONGRUENCY)
    if not pixel_count:
        raise UndefinedMetricError("neither source has a pixel with phase congruency above 0.1")
    kernel, dtype = make_gaussian_kernel(WINDOW_SIZE, 1.5), f_maps[0].dtype

    def sum_correlations(*strips: Array) -> list[float]:
        a, b, f = strips[:3], strips[3:6], strips[6:]
        candidates = a, b, [np.where(a[0] > b[0], x, y) for x, y in zip(a, b, strict=True)]
        masks = [(maps[0] > MIN_CONGRUENCY).astype(dtype) for maps in candidates]
        totals = []
        for index in range(3):
            masked = [maps[index] * mask for maps, mask in zip(candidates, masks, strict=True)]
            moments = LocalMoments([*masked, f[index]], kernel)
            correlations = (
                crop_to_valid(mask, WINDOW_SIZE)
                * (moments.compute_covariance(k, 3) + EPSILON)
                / (cv2.sqrt(np.abs(moments.variance[k] * moments.variance[3])) + EPSILON)
                for k, mask in enumerate(masks)
            )
            totals.append(reduce(np.maximum, correlations).sum(dtype=float))
        return totals

    totals = sum_over_strips(sum_correlations, a_maps + b_maps + f_maps, WINDOW_SIZE, dtype=dtype)
    return float(np.prod(totals / pixel_count))


def analyse_sources(
    A: Array, B: Array, single_precision: bool = False
) -> tuple[LogGaborBank, list[Array], list[Array]]:
    """Return the part of `q_p` that does not depend on F: the filters and the sources' maps."""
    bank = get_filter_bank(A, single_precision)
    return bank, compute_congruency_maps(A, bank), compute_congruency_maps(B, bank)


def q_p(A: Array, B: Array, F: Array, analyse: Callable = analyse_sources) -> float:
    """How well F preserves the sources' phase congruency and its moments, at most about 1."""
    bank, a_maps, b_maps = analyse(A, B)
    return correlate_maps(a_maps, b_maps, compute_congruency_maps(F, bank))
