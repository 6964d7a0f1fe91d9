"""The dense encoder-decoder of Tian et al. (2023), at the layer sizes of SESF-Fuse.

With attention "psa" it is that paper's network, with "se" SESF-Fuse's, with "none" DenseFuse's.
"""

from typing import Any

import torch
from torch import Tensor, nn

from transfuse.base.errors import require_known
from transfuse.core.models.attention import ATTENTIONS

WIDTH = 16  # channels that each dense layer adds
LAYERS = 4


class DenseAutoencoder(nn.Module):
    """Reconstructs (B, 1, H, W) images on 0..1 through 64 feature channels."""

    def __init__(self, attention: str = "psa") -> None:
        super().__init__()
        require_known("attention", attention, ATTENTIONS)
        self.convs = nn.ModuleList(
            nn.Conv2d(max(1, WIDTH * i), WIDTH, 3, padding=1) for i in range(LAYERS)
        )
        self.attentions: Any = nn.ModuleList(ATTENTIONS[attention](WIDTH) for _ in range(LAYERS))
        layer_radius = 1 + ATTENTIONS[attention].receptive_radius
        self.receptive_radius = LAYERS * layer_radius  # of the encoder, in pixels
        self.decode = nn.Sequential(
            nn.Conv2d(WIDTH * LAYERS, 32, 3, padding=1), nn.ReLU(inplace=True),
            nn.Conv2d(32, 16, 3, padding=1), nn.ReLU(inplace=True),
            nn.Conv2d(16, 1, 3, padding=1),
        )  # fmt: skip

    def convolve_next_layer(self, image: Tensor, layers: list[Tensor]) -> Tensor:
        """Return the (B, 16, H, W) layer that follows `layers`, before its attention.

        The first layer reads `image`. Each later one reads all the earlier layers.
        """
        inputs = layers or [image]
        x = self.convs[len(layers)](torch.cat(inputs, dim=1) if len(inputs) > 1 else inputs[0])
        return x.contiguous(memory_format=torch.channels_last).relu_()

    def encode_layers(self, image: Tensor) -> list[Tensor]:
        """Return the four (B, 16, H, W) layers of a (B, 1, H, W) image on 0..1."""
        layers: list[Tensor] = []
        for attention in self.attentions:
            x = self.convolve_next_layer(image, layers)
            layers.append(attention(x, attention.pool(x)))
        return layers

    def encode(self, image: Tensor) -> Tensor:
        """Return the (B, 64, H, W) features of a (B, 1, H, W) image on 0..1."""
        return torch.cat(self.encode_layers(image), dim=1)

    def forward(self, image: Tensor) -> Tensor:
        return self.decode(self.encode(image))
