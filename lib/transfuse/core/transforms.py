"""The three destructions of TransFuse (Section 3.3) and their combination, Algorithm 1.

All randomness arrives as `random_parameters`, a table of uniform samples with one row for each
subregion. An image is therefore destroyed identically on any device and in any batch.
"""

import torch
from torch import Tensor

from transfuse.core.filters import gaussian_blur

PARAMETER_COUNT = 11  # uniform samples for each subregion; `sample_parameters` lists them


def apply_bezier(x: Tensor, points: Tensor, flip: Tensor) -> Tensor:
    """Eqs. (14), (15): remap grey levels along a cubic curve from (0, 0) to (1, 1).

    `x` is (N, ...) on 0..1. `points` is (N, 2, 2), and holds the control points P2 and P3 as
    (x, y). Where `flip`, (N,), is true, the curve runs from (0, 1) to (1, 0) instead.
    """
    t = torch.linspace(0, 1, 256, device=x.device, dtype=x.dtype)
    p2, p3 = points[:, 0, :, None], points[:, 1, :, None]  # (N, 2, 1)
    curve = 3 * (1 - t) ** 2 * t * p2 + 3 * (1 - t) * t**2 * p3 + t**3  # Eq. (14), (N, 2, 256)
    xs, ys = curve[:, 0].contiguous(), curve[:, 1]
    values = x.flatten(1).contiguous()
    right = torch.searchsorted(xs, values).clamp(1, len(t) - 1)
    x0, x1 = xs.gather(1, right - 1), xs.gather(1, right)
    fraction = ((values - x0) / (x1 - x0).clamp_min(1e-12)).clamp(0, 1)
    y = torch.lerp(ys.gather(1, right - 1), ys.gather(1, right), fraction)  # Eq. (15)
    return torch.where(flip[:, None], 1 - y, y).clamp(0, 1).view_as(x)


def apply_gamma(x: Tensor, brighten: Tensor) -> Tensor:
    """Eq. (16) on (N, H, W) on 0..1: the power 0.3 where `brighten`, (N,), is true, else 3."""
    return x ** torch.where(brighten, 0.3, 3.0)[:, None, None]


def apply_blur(x: Tensor, sigma: float = 3.0) -> Tensor:
    """Eqs. (17), (18) on (N, H, W): blur each subregion alone, out to 3 * `sigma` pixels."""
    return gaussian_blur(x, sigma, round(3 * sigma))


def apply_destructions(
    x: Tensor, random_parameters: Tensor, probabilities: tuple[float, float, float]
) -> Tensor:
    """Algorithm 1 on subregions (N, H, W) on 0..1, with `random_parameters` of shape (N, 11).

    Bézier, gamma and blur are applied in turn, each independently with its own probability.
    """
    trials = random_parameters[:, 2:5, None, None]
    points = random_parameters[:, 5:9].reshape(-1, 2, 2)
    flip, brighten = random_parameters[:, 9] < 0.5, random_parameters[:, 10] < 0.5
    x = torch.where(trials[:, 0] < probabilities[0], apply_bezier(x, points, flip), x)
    x = torch.where(trials[:, 1] < probabilities[1], apply_gamma(x, brighten), x)
    return torch.where(trials[:, 2] < probabilities[2], apply_blur(x), x)


def sample_parameters(
    batch_size: int, region_count: int = 4, *, generator: torch.Generator
) -> Tensor:
    """Return (batch_size, region_count, 11) samples, uniform on 0..1, for `destroy_subregions`.

    Columns 0-1 are the subregion's position, 2-4 the Bernoulli trials of Algorithm 1, and 5-8 the
    control points P2 and P3. Column 9 selects the Bézier flip, and 10 the gamma.
    """
    shape = (batch_size, region_count, PARAMETER_COUNT)
    return torch.rand(shape, generator=generator, device=generator.device)


def destroy_subregions(
    images: Tensor,
    random_parameters: Tensor,
    *,
    size: int = 16,
    probabilities: tuple[float, float, float] = (0.6, 0.6, 0.6),
) -> tuple[Tensor, Tensor]:
    """Eqs. (1), (2): destroy square subregions, `size` pixels wide, of (B, 1, H, W) images on 0..1.

    `random_parameters` comes from `sample_parameters`. Returns the destroyed images and a boolean
    mask of the subregions. Where subregions overlap, the later acts on the result of the earlier.
    """
    if images.ndim != 4 or images.shape[1] != 1:
        raise ValueError(f"images must be (B, 1, H, W), got {tuple(images.shape)}")
    batch_size, _, height, width = images.shape
    if not 1 <= size <= min(height, width):
        raise ValueError(f"subregions of size {size} do not fit {width}x{height} images")
    destroyed, mask = images[:, 0].clone(), torch.zeros_like(images[:, 0], dtype=torch.bool)
    batch_index = torch.arange(batch_size, device=images.device)[:, None, None]
    offsets = torch.arange(size, device=images.device)
    for parameters in random_parameters.to(images).unbind(1):  # one subregion of every image
        top = (parameters[:, 0] * (height - size + 1)).long().clamp_max(height - size)
        left = (parameters[:, 1] * (width - size + 1)).long().clamp_max(width - size)
        rows, columns = top[:, None] + offsets, left[:, None] + offsets  # (B, size)
        region = batch_index, rows[:, :, None], columns[:, None, :]
        destroyed[region] = apply_destructions(destroyed[region], parameters, probabilities)
        mask[region] = True
    return destroyed[:, None], mask[:, None]
