"""The encoder-decoder of Qu et al., TransFuse (2022), Section 3.2."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from transfuse.core.models.convolution import Conv2d
from transfuse.core.models.precision import disable_autocast

PATCH_SIZE = 16  # P_G, the side of a global token
SUB_PATCH_SIZE = 4  # P_L, the side of a fine-grained token


def split_into_patches(images: Tensor, size: int) -> Tensor:
    """Split (B, 1, H, W) into flattened patches, (B, HW / size², size²), in row-major order."""
    return F.pixel_unshuffle(images, size).flatten(2).transpose(1, 2)


def merge_patches(patches: Tensor, height: int, width: int) -> Tensor:
    """Invert `split_into_patches` for patches of PATCH_SIZE, giving (B, 1, height, width)."""
    grid = patches.transpose(1, 2).unflatten(2, (height // PATCH_SIZE, width // PATCH_SIZE))
    return F.pixel_shuffle(grid, PATCH_SIZE)


def build_conv_blocks(*widths: int) -> nn.Sequential:
    """Build a ConvBlock of Fig. 1(c), two 3x3 convolutions, for each step in `widths`."""
    layers: list[nn.Module] = []
    for in_channels, out_channels in pairwise(widths):
        layers += [Conv2d(in_channels, out_channels, 3, padding=1), nn.ReLU(inplace=True)]
        layers += [Conv2d(out_channels, out_channels, 3, padding=1), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


def compute_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Return softmax(q kᵀ / √d) v for queries, keys and values of shape (..., N, d)."""
    d = q.shape[-1]
    return (q / d**0.5 @ k.mT).softmax(dim=-1) @ v


class TransformerBlock(nn.Module):
    """Eqs. (5) and (7): self-attention, then an MLP, each after a layer norm. (B, N, width)."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, tokens: Tensor) -> Tensor:
        qkv = self.qkv(self.norm1(tokens)).unflatten(2, (3, self.heads, -1))
        q, k, v = (part.transpose(1, 2) for part in qkv.unbind(2))  # (B, heads, N, width / heads)
        attended = compute_attention(q, k, v).transpose(1, 2).flatten(2)
        tokens = tokens + self.out(attended)
        return tokens + self.mlp(self.norm2(tokens))


class CoupledLayer(nn.Module):
    """One fine-grained block, whose output is added to the global tokens, then one global block."""

    def __init__(self, width: int, fine_width: int) -> None:
        super().__init__()
        self.fine = TransformerBlock(fine_width, heads=1)
        self.couple = nn.Linear((PATCH_SIZE // SUB_PATCH_SIZE) ** 2 * fine_width, width)
        self.coarse = TransformerBlock(width, heads=4)

    def forward(self, phi: Tensor, psi: Tensor) -> tuple[Tensor, Tensor]:
        """phi is (B * patches, 16, fine_width) and psi is (B, patches, width)."""
        phi = self.fine(phi)  # Eq. (5)
        psi = psi + self.couple(phi.reshape(*psi.shape[:2], -1))  # Eq. (6)
        return phi, self.coarse(psi)  # Eq. (7)


class TransformerModule(nn.Module):
    """Maps (B, 1, H, W) to one channel of the same size. H and W are multiples of PATCH_SIZE."""

    def __init__(self, depth: int, width: int, fine_width: int) -> None:
        super().__init__()
        self.embed_fine = nn.Linear(SUB_PATCH_SIZE**2, fine_width)
        self.embed = nn.Linear(PATCH_SIZE**2, width)
        self.layers = nn.ModuleList(CoupledLayer(width, fine_width) for _ in range(depth))
        self.unembed = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, PATCH_SIZE**2))

    def forward(self, images: Tensor) -> Tensor:
        patches = split_into_patches(images, PATCH_SIZE)  # (B, patches, 256)
        sub_patches = split_into_patches(
            patches.reshape(-1, 1, PATCH_SIZE, PATCH_SIZE), SUB_PATCH_SIZE
        )
        phi, psi = self.embed_fine(sub_patches), self.embed(patches)  # Eqs. (4) and (6)
        for layer in self.layers:
            phi, psi = layer(phi, psi)
        return merge_patches(self.unembed(psi), *images.shape[-2:])


class TransFuse(nn.Module):
    """Reconstructs (B, 1, H, W) images on 0..1. `depth=0` is the paper's CNN-only ablation."""

    def __init__(self, depth: int = 12, width: int = 256, fine_width: int = 16) -> None:
        super().__init__()
        self.cnn = build_conv_blocks(1, 16, 16, 16)
        self.transformer = TransformerModule(depth, width, fine_width) if depth else None
        self.enhance = build_conv_blocks(17 if depth else 16, 32, 32)
        self.decoder = build_conv_blocks(32, 32, 16)
        self.head = Conv2d(16, 1, 1)

    def encode(self, images: Tensor) -> Tensor:
        """Return the (B, 32, H, W) features of images whose sides are multiples of PATCH_SIZE."""
        features = self.cnn(images)
        if self.transformer is not None:
            features = torch.cat([features, self.transformer(images)], dim=1)
        return self.enhance(features)

    def decode(self, features: Tensor) -> Tensor:
        """Return the (B, 1, H, W) image, not clamped, for (B, 32, H, W) features."""
        features = self.decoder(features)
        # The last layer runs without autocast: bfloat16 cannot hold 256 grey levels exactly.
        with disable_autocast(features.device):
            return self.head(features.to(self.head.weight.dtype))

    def forward(self, images: Tensor) -> Tensor:
        return self.decode(self.encode(images))

    @torch.no_grad()
    def start_as_identity(self, identity_channels: int = 4) -> None:
        """Initialise the first `identity_channels` of each convolution to copy the image.

        From a random start, a short run spends most of its steps learning the identity.
        """
        for conv in (layer for layer in self.modules() if isinstance(layer, nn.Conv2d)):
            assert conv.bias is not None
            nn.init.kaiming_normal_(conv.weight, nonlinearity="relu")
            conv.weight -= conv.weight.mean(dim=(2, 3), keepdim=True)  # zero mean: edge filters
            conv.weight[:identity_channels] = 0
            conv.bias.zero_()
            centre = conv.kernel_size[0] // 2
            input_count = min(identity_channels, conv.in_channels)
            conv.weight[:identity_channels, :input_count, centre, centre] = 1 / input_count
        if self.transformer is not None:
            self.enhance.get_parameter("0.weight")[:, -1] *= 0.05  # its output starts as noise
