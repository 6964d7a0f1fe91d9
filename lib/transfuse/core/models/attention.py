"""The attention blocks of Tian et al. (2023), Table 4. Each rescales (B, C, H, W) features.

Every block first pools the features over the whole image, and then applies gains that it computes
from the pooled vectors. The original blocks put a 1x1 convolution before some poolings. A pooling
is a weighted mean, so applying the convolution afterwards, to one vector, gives the same result.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from transfuse.core.models.precision import disable_autocast


class PooledFeatures(NamedTuple):
    """Global statistics of an image's features, each (B, C). Unused ones equal the mean."""

    mean: Tensor
    maximum: Tensor
    attended: Tensor  # the mean weighted by a softmax, over the pixels, of a learned score


def flatten_pixels(x: Tensor) -> Tensor:
    """Reshape (B, C, H, W) to (B, HW, C)."""
    return x.movedim(1, -1).flatten(1, 2)


def unflatten_pixels(pixels: Tensor, like: Tensor) -> Tensor:
    """Reshape (B, HW, C) to (B, C, H, W), with the height and width of `like`."""
    return pixels.unflatten(1, like.shape[2:]).movedim(-1, 1)


def build_bottleneck(channels: int, *, norm: bool = False) -> nn.Sequential:
    """Build an MLP on (B, channels) whose hidden layer is a quarter as wide."""
    hidden = channels // 4
    middle = [nn.LayerNorm(hidden), nn.ReLU()] if norm else [nn.ReLU()]
    return nn.Sequential(nn.Linear(channels, hidden), *middle, nn.Linear(hidden, channels))


class Attention(nn.Module):
    """The identity block, and the pooling that its subclasses share."""

    receptive_radius = 0  # of the gains, in pixels, apart from the pooling
    needs_maximum = False

    def __init__(self, channels: int, *, query: bool = False) -> None:
        super().__init__()
        self.query = nn.Linear(channels, 1, bias=False) if query else None

    def pool(self, x: Tensor) -> PooledFeatures:
        """Pool (B, C, H, W) features over all pixels, in at least float32: the sums are long."""
        with disable_autocast(x.device):
            pixels = flatten_pixels(x).to(torch.promote_types(x.dtype, torch.float32))
            mean = maximum = attended = pixels.mean(dim=1)
            if self.needs_maximum:
                maximum = pixels.amax(dim=1)
            if self.query is not None:
                scores = pixels @ self.query.weight.to(pixels.dtype).T  # (B, HW, 1)
                attended = (scores.mT.softmax(dim=-1) @ pixels)[:, 0]
        return PooledFeatures(mean.to(x.dtype), maximum.to(x.dtype), attended.to(x.dtype))

    def forward(self, x: Tensor, pooled: PooledFeatures) -> Tensor:
        return x


class SqueezeExcitation(Attention):
    """Hu et al. (2018): a gain for each channel, computed from the channel means."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        self.excite = build_bottleneck(channels)

    def forward(self, x: Tensor, pooled: PooledFeatures) -> Tensor:
        return x * self.excite(pooled.mean).sigmoid()[..., None, None]


class ConvolutionalBlockAttention(Attention):
    """CBAM, Woo et al. (2018): a gain for each channel, and then a gain for each pixel."""

    receptive_radius, needs_maximum = 3, True

    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        self.excite = build_bottleneck(channels)
        self.where = nn.Conv2d(2, 1, 7, padding=3)  # spatial attention; a key in stored weights

    def forward(self, x: Tensor, pooled: PooledFeatures) -> Tensor:
        x = x * (self.excite(pooled.mean) + self.excite(pooled.maximum)).sigmoid()[..., None, None]
        return x * self.where(torch.stack([x.mean(dim=1), x.amax(dim=1)], dim=1)).sigmoid()


class GlobalContextAttention(Attention):
    """GCNet, Cao et al. (2019): one context vector, added to every pixel."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, query=True)
        self.transform = build_bottleneck(channels, norm=True)

    def forward(self, x: Tensor, pooled: PooledFeatures) -> Tensor:
        return x + self.transform(pooled.attended)[..., None, None]


class PolarizedSelfAttention(Attention):
    """PSA, Liu et al. (2021), with its channel and spatial branches in parallel."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, query=True)
        half = channels // 2
        self.channel = nn.Sequential(
            nn.Linear(channels, half), nn.Linear(half, channels), nn.LayerNorm(channels)
        )
        self.spatial_query = nn.Linear(channels, half)
        self.spatial_value = nn.Linear(channels, half)

    def forward(self, x: Tensor, pooled: PooledFeatures) -> Tensor:
        pixels = flatten_pixels(x)  # (B, HW, C)
        A_ch = self.channel(pooled.attended).sigmoid()[:, None]  # (B, 1, C)
        q = self.spatial_query(pooled.mean).softmax(dim=1)[:, None]  # (B, 1, C / 2)
        # q (W x + b) is computed as (q W) x + q b: one dot product for each pixel.
        W, b = self.spatial_value.weight, self.spatial_value.bias[:, None]
        A_sp = (q @ W @ pixels.mT + q @ b).sigmoid().mT  # (B, HW, 1)
        return unflatten_pixels((A_ch + A_sp) * pixels, like=x)


ATTENTIONS: dict[str, type[Attention]] = {
    "none": Attention,
    "se": SqueezeExcitation,
    "cbam": ConvolutionalBlockAttention,
    "gc": GlobalContextAttention,
    "psa": PolarizedSelfAttention,
}
