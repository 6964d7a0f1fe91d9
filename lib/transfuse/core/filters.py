"""Differentiable linear filters. They differ in how they treat the image border."""

import torch
import torch.nn.functional as F
from torch import Tensor


def build_gaussian_kernel(sigma: float, radius: int, like: Tensor) -> Tensor:
    """Return a (2 * radius + 1,) kernel that sums to 1, with the dtype and device of `like`.

    `sigma` and `radius` are in pixels. An infinite `sigma` gives a box kernel.
    """
    offsets = torch.arange(-radius, radius + 1, dtype=like.dtype, device=like.device)
    kernel = torch.exp(-offsets.square() / (2 * sigma**2))
    return kernel / kernel.sum()


def compute_window_mean(x: Tensor, radius: int, sigma: float = torch.inf) -> Tensor:
    """Average each channel of (B, C, H, W) over a box window, or a Gaussian one given `sigma`.

    The window is 2 * radius + 1 pixels wide. Pixels outside the image count as zero.
    """
    channel_count = x.shape[1]
    kernel = build_gaussian_kernel(sigma, radius, x).repeat(channel_count, 1, 1, 1)
    if radius <= 2:  # one 2-D pass is faster than two 1-D passes at this size
        return F.conv2d(x, kernel * kernel.mT, padding=radius, groups=channel_count)
    x = F.conv2d(x, kernel, padding=(0, radius), groups=channel_count)
    return F.conv2d(x, kernel.mT, padding=(radius, 0), groups=channel_count)


def filter_separable(image: Tensor, kernel_x: Tensor, kernel_y: Tensor) -> Tensor:
    """Filter (B, 1, H, W) with two 1-D kernels of odd length, reflecting it at the border."""
    for kernel in (kernel_x, kernel_y):
        # F.pad cannot reflect an image that is narrower than the kernel's radius.
        width, radius = image.shape[-1], len(kernel) // 2
        period = max(2 * width - 2, 1)
        columns = torch.arange(-radius, width + radius, device=image.device) % period
        padded = image[..., columns.minimum(period - columns)]
        image = F.conv2d(padded, kernel.view(1, 1, 1, -1)).mT
    return image


def build_gaussian_matrix(length: int, sigma: float, radius: int, like: Tensor) -> Tensor:
    """Return a (length, length) matrix of Gaussian windows, truncated at the border.

    Each row sums to 1. The matrix has the dtype and device of `like`.
    """
    position = torch.arange(length, device=like.device, dtype=like.dtype)
    distance = (position[:, None] - position).abs()
    window = torch.exp(-distance.square() / (2 * sigma**2)) * (distance <= radius)
    return window / window.sum(dim=1, keepdim=True)


def gaussian_blur(images: Tensor, sigma: float, radius: int, *, valid: bool = False) -> Tensor:
    """Blur (..., H, W) with a Gaussian window that is renormalised at the border.

    `sigma` and `radius` are in pixels. If `valid` is true, only windows that lie inside the image
    are kept, so each side shrinks by 2 * radius. The blur is two matrix products, which at
    training sizes are much faster than a one-channel convolution.
    """
    vertical, horizontal = (
        build_gaussian_matrix(length, sigma, radius, images) for length in images.shape[-2:]
    )
    if valid:
        vertical, horizontal = vertical[radius:-radius], horizontal[radius:-radius]
    return vertical @ (images @ horizontal.T)
