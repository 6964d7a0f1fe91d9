"""The reconstruction loss that both papers use: TransFuse, Eqs. (8)-(13).

Images are (B, 1, H, W) on 0..1, at least 11x11. Each function returns a differentiable scalar.
"""

from torch import Tensor

from transfuse.core.filters import gaussian_blur


def compute_ssim(x: Tensor, y: Tensor, *, c1: float = 0.02, c2: float = 0.06) -> Tensor:
    """Eq. (11): the structural similarity, averaged over 11x11 Gaussian windows. At most 1.

    The default constants are TransFuse's; Wang et al. use 0.01² and 0.03².
    """

    def compute_local_mean(image: Tensor) -> Tensor:
        return gaussian_blur(image, 1.5, 5, valid=True)

    mu_x, mu_y = compute_local_mean(x), compute_local_mean(y)
    var_x = compute_local_mean(x * x) - mu_x**2
    var_y = compute_local_mean(y * y) - mu_y**2
    cov_xy = compute_local_mean(x * y) - mu_x * mu_y
    luminance = (2 * mu_x * mu_y + c1) / (mu_x**2 + mu_y**2 + c1)
    structure = (2 * cov_xy + c2) / (var_x + var_y + c2)
    return (luminance * structure).mean()


def compute_total_variation(residual: Tensor) -> Tensor:
    """Eq. (13), as means of squared differences: a sum would outweigh the other two terms."""
    return residual.diff(dim=-1).square().mean() + residual.diff(dim=-2).square().mean()


def compute_reconstruction_loss(
    output: Tensor,
    target: Tensor,
    weights: tuple[float, float, float] = (1, 20, 20),
    constants: tuple[float, float] = (0.02, 0.06),
) -> Tensor:
    """Eq. (8): mean squared error, 1 - SSIM and total variation, summed with `weights`.

    `constants` are SSIM's c1 and c2. Tian et al., Eq. (1), use the weights (1, 20, 1).
    """
    c1, c2 = constants
    residual = output - target  # Eq. (12)
    L_mse = residual.square().mean()  # Eq. (9)
    L_ssim = 1 - compute_ssim(output, target, c1=c1, c2=c2)  # Eq. (10)
    L_tv = compute_total_variation(residual)  # Eq. (13)
    return weights[0] * L_mse + weights[1] * L_ssim + weights[2] * L_tv
