"""Array operations shared by the metrics.

A metric is a function of the sources A and B and the fused image F, which are uint8 arrays of
shape (H, W). They are converted to float64 only when needed, or one strip of rows at a time, which
keeps 24 megapixels under 3 GB.
"""

from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np
from numpy import ndarray as Array
from numpy.typing import DTypeLike

from transfuse.base.parallel import parallel_map, split_into_strips


class UndefinedMetricError(ArithmeticError):
    """The metric has no value for these images. The message gives the reason."""


def stretch_to_uint8(image: Array) -> Array:
    """Map the range of `image` linearly onto 0..255 and round, as several reference codes do."""
    low, high = float(image.min()), float(image.max())
    if low == high != 0:
        raise UndefinedMetricError("a constant image cannot be stretched to 0..255")
    if high == 0 or (low, high) == (0, 255):
        return image.astype(np.uint8)
    is_8_bit = image.dtype == np.uint8  # then a table of its 256 levels suffices
    values = np.arange(256).clip(low, high) if is_8_bit else image
    stretched = np.floor((values - low) / (high - low) * 255 + 0.5).astype(np.uint8)
    return cv2.LUT(image, stretched) if is_8_bit else stretched


def sum_over_strips(
    function: Callable[..., Any],
    images: Sequence[Array],
    window_size: int,
    strip_pixels: int = 1 << 16,
    dtype: DTypeLike = float,
) -> Array:
    """Return the sum of `function(*strips)` over strips of the (H, W) `images`, cast to `dtype`.

    Strips overlap so that each square window of `window_size` lies in exactly one of them.
    """
    height, width = images[0].shape

    def process_strip(rows: slice) -> Any:
        padded_rows = slice(rows.start, rows.stop + window_size - 1)
        return function(*(np.asarray(image[padded_rows], dtype) for image in images))

    strips = split_into_strips(height - window_size + 1, width, strip_pixels, 4 * window_size - 3)
    return np.sum(parallel_map(process_strip, strips), axis=0)


def average_over_windows(
    score_windows: Callable[..., Array],
    images: Sequence[Array],
    window_size: int,
    strip_pixels: int = 1 << 15,
) -> float:
    """Return the mean of the per-window scores that `score_windows(*strips)` returns."""

    def sum_scores(*strips: Array) -> tuple[float, int]:
        scores = score_windows(*strips)
        return scores.sum(dtype=float), scores.size

    total, window_count = sum_over_strips(sum_scores, images, window_size, strip_pixels)
    return total / window_count


def make_gaussian_kernel(size: int, sigma: float) -> Array:
    """Return a one-dimensional Gaussian of shape (size,) that sums to 1."""
    return cv2.getGaussianKernel(size, sigma).ravel()


def filter_same(image: Array, kernel: Array) -> Array:
    """Correlate rows, then columns, with the 1-D `kernel`, in the float dtype of `image`.

    Zero padding keeps the shape.
    """
    return cv2.sepFilter2D(image, -1, kernel, kernel, borderType=cv2.BORDER_CONSTANT)


def crop_to_valid(image: Array, window_size: int) -> Array:
    """Return a view of the pixels whose square window of `window_size` lies inside `image`."""
    margin = window_size // 2
    return image[margin : image.shape[0] - margin, margin : image.shape[1] - margin]


def filter_valid(image: Array, kernel: Array) -> Array:
    """Like `filter_same`, but return only the pixels that the padding does not affect."""
    return np.ascontiguousarray(crop_to_valid(filter_same(image, kernel), len(kernel)))


class LocalMoments:
    """The local `mean` and `variance` of each image, as lists, weighted by a separable kernel."""

    def __init__(self, images: Sequence[Array], kernel: Array) -> None:
        self.images, self.kernel = images, kernel
        self.mean = [filter_valid(image, kernel) for image in images]
        self.variance = [self.compute_covariance(i, i) for i in range(len(images))]

    def compute_covariance(self, i: int, j: int) -> Array:
        """Return the local covariance of `images[i]` and `images[j]`."""
        products = filter_same(self.images[i] * self.images[j], self.kernel)
        mean_product = self.mean[i] * self.mean[j]
        return cv2.subtract(crop_to_valid(products, len(self.kernel)), mean_product, mean_product)


def compute_sobel_gradients(image: Array) -> list[Array]:
    """Return [right minus left, lower minus upper] in float64, with zero padding."""
    return [
        cv2.Sobel(image, cv2.CV_64F, dx, dy, borderType=cv2.BORDER_CONSTANT)
        for dx, dy in ((1, 0), (0, 1))
    ]


def apply_sigmoid(x: Array, maximum: float, slope: float, midpoint: float) -> Array:
    """Return maximum / (1 + exp(-slope (x - midpoint))) for a two-dimensional `x`."""
    y = midpoint - x
    y *= slope
    cv2.exp(y, y)  # OpenCV's exp is vectorised
    y += 1
    return np.divide(maximum, y, out=y)


def compute_min_max_ratio(x: Array, y: Array) -> Array:
    """Return min(x, y) / max(x, y), element by element."""
    return np.minimum(x, y) / np.maximum(x, y)


def get_dft_frequencies(length: int) -> Array:
    """Return the integer DFT frequencies 0, 1, ..., -2, -1."""
    return np.rint(np.fft.fftfreq(length) * length)


def sum_products(x: Array, y: Array) -> float:
    """Return Σ xy for two-dimensional arrays, without a temporary array or BLAS threads."""
    return np.einsum("ij,ij->", x, y)
