"""The guided filter of He, Sun and Tang (2013).

It needs only arithmetic and a box filter, so the same function serves feature tensors and the
baselines' arrays. This module does not import PyTorch, which the baselines run without.
"""

from collections.abc import Callable
from typing import Any, TypeVar

Image = TypeVar("Image", bound=Any)


def apply_guided_filter(
    p: Image, guide: Image, window_mean: Callable[[Image], Image], epsilon: float
) -> Image:
    """Smooth the image `p` while keeping the edges of `guide`, which has the same shape.

    `window_mean` is a box filter. In each window, `p` is fitted by the line a * guide + b. Where
    the variance of `guide` is well below `epsilon`, a is near 0 and the result is a plain blur.
    """
    mean_guide = window_mean(guide)
    variance = abs(window_mean(guide * guide) - mean_guide * mean_guide)  # round-off can be < 0
    if p is guide:
        mean_p, covariance = mean_guide, variance
    else:
        mean_p = window_mean(p)
        covariance = window_mean(guide * p) - mean_guide * mean_p
    a = covariance / (variance + epsilon)
    b = mean_p - a * mean_guide
    return window_mean(a) * guide + window_mean(b)
