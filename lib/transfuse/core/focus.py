"""Focus measures on feature maps: Tian et al. (2023), Eqs. (6)-(8), and that of SESF-Fuse.

A focus measure is non-negative, and is larger where the image is sharper.
"""

from collections.abc import Callable, Iterable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from transfuse.core.filters import compute_window_mean
from transfuse.core.guided_filter import apply_guided_filter
from transfuse.core.models.dense import DenseAutoencoder

GAUSSIAN_RADIUS, GAUSSIAN_SIGMA = 5, 2.0  # the paper gives 11x11; this is OpenCV's sigma for it
GUIDED_RADIUS, GUIDED_EPSILON = 1, 1e-3  # the paper gives neither


def extract_edge_features(x: Tensor) -> Tensor:
    """Return the edges in (B, C, H, W) features without their noise, in the same shape.

    x - Gaussian(x) holds edges and noise. x - guided(x) holds only noise, since the guided filter
    keeps edges. The result is their difference, in which x cancels.
    """
    box_filter = partial(compute_window_mean, radius=GUIDED_RADIUS)
    guided = apply_guided_filter(x, x, box_filter, GUIDED_EPSILON)
    return guided - compute_window_mean(x, GAUSSIAN_RADIUS, GAUSSIAN_SIGMA)


def compute_squared_differences(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the squared differences to the next row and the next column, (B, C, H - 1, W - 1)."""
    centre = x[..., :-1, :-1]
    return (x[..., 1:, :-1] - centre).square(), (x[..., :-1, 1:] - centre).square()


def compute_smd2(x: Tensor, radius: int = 5) -> Tensor:
    """Eqs. (6)-(8) on each channel of (B, C, H, W), summed to (B, 1, H - 1, W - 1).

    Window means replace the paper's sums, which accounts for the division in Eq. (8).
    """
    row_differences, column_differences = compute_squared_differences(x)
    f_r_squared = compute_window_mean(row_differences, radius)  # Eq. (6)
    f_c_squared = compute_window_mean(column_differences, radius)  # Eq. (7)
    # Eq. (8), sqrt(f_r f_c), is a fourth root. Two reciprocal roots compute that fastest.
    return (f_r_squared * f_c_squared).rsqrt().rsqrt().sum(dim=1, keepdim=True)


def compute_spatial_frequency(x: Tensor, radius: int = 5) -> Tensor:
    """Return SESF-Fuse's measure of (B, C, H, W), without its final root: (B, 1, H - 1, W - 1)."""
    row_differences, column_differences = compute_squared_differences(x)
    energy = (row_differences + column_differences).sum(dim=1, keepdim=True)
    return compute_window_mean(energy, radius)


FOCUS_MEASURES: dict[str, Callable[[Tensor, int], Tensor]] = {
    "edge": lambda x, radius: compute_smd2(extract_edge_features(x), radius),
    "sf": compute_spatial_frequency,
}


def pad_image(image: Tensor, network: DenseAutoencoder | None, radius: int) -> tuple[Tensor, int]:
    """Replicate the border of (B, 1, H, W) so that no filter's zero padding reaches the image.

    Returns the padded image and the padding in pixels. `radius` is that of the measure's window.
    """
    padding = GAUSSIAN_RADIUS + radius + 1 + (network.receptive_radius if network else 0)
    return F.pad(image, (padding,) * 4, "replicate"), padding


def measure_layers(layers: Iterable[Tensor], rule: str, radius: int, padding: int) -> Tensor:
    """Sum the measure `rule` over (B, C, H, W) layers, and crop the `padding` from each side."""
    total = torch.stack([FOCUS_MEASURES[rule](layer, radius) for layer in layers]).sum(dim=0)
    return total[..., padding : 1 - padding, padding : 1 - padding]


@torch.no_grad()
def compute_focus_measure(
    image: Tensor, network: DenseAutoencoder | None, rule: str = "edge", radius: int = 5
) -> Tensor:
    """Return the sharpness at each pixel of a (B, 1, H, W) image on 0..1, in the same shape.

    It is measured on the features of `network`, or on the pixels if `network` is None. `rule` is a
    key of FOCUS_MEASURES, and the window is 2 * radius + 1 pixels wide.
    """
    padded, padding = pad_image(image, network, radius)
    layers = network.encode_layers(padded) if network else [padded]
    return measure_layers(layers, rule, radius, padding)
