"""A small U-Net that has an input and an output at each level of a pyramid."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class UNetLevel(nn.Module):
    """One resolution of the U-Net. `widths` are the finer level's, its own and the coarser one's.

    A width of 0 means that there is no such neighbouring level.
    """

    def __init__(self, widths: list[int], inputs: int, outputs: int, conditions: int) -> None:
        super().__init__()
        finer_width, width, coarser_width = widths
        self.input_conv = nn.Conv2d(inputs, width, 3, padding=1)
        self.from_finer = nn.Conv2d(finer_width, width, 3, 2, padding=1) if finer_width else None
        self.from_coarser = nn.Conv2d(coarser_width, width, 1) if coarser_width else None
        self.encoder_conv = nn.Conv2d(width, width, 3, padding=1)
        self.decoder_conv = nn.Conv2d(width, width, 3, padding=1)
        self.head = nn.Conv2d(width, outputs, 1)
        # For each kind of frame, a shift and a scale in the encoder, and again in the decoder.
        self.film = nn.Parameter(torch.zeros(conditions, 4, width))

    def apply_film(self, x: Tensor, condition_ids: Tensor, row: int) -> Tensor:
        """Scale and shift the channels by the kind of frame (Perez et al. 2018), then ReLU."""
        shift, scale = self.film[condition_ids, row : row + 2, :, None, None].unbind(1)
        return x.mul_(1 + scale).add_(shift).relu_()

    def encode(self, features: Tensor, finer: Tensor | None, condition_ids: Tensor) -> Tensor:
        """Return (N, width, h, w) from this level's input and the finer level's encoding."""
        x = self.input_conv(features)
        if self.from_finer is not None:
            x += self.from_finer(finer)
        return self.encoder_conv(self.apply_film(x, condition_ids, 0))

    def decode(self, x: Tensor, coarser: Tensor | None, condition_ids: Tensor) -> Tensor:
        """Return (N, width, h, w) from this level's encoding and the coarser level's decoding."""
        if self.from_coarser is not None:
            x = F.interpolate(self.from_coarser(coarser), x.shape[-2:], mode="bilinear").add_(x)
        return self.apply_film(self.decoder_conv(x.relu()).add_(x), condition_ids, 2)


class UNet(nn.ModuleList):
    """`widths` and `outputs` give each level's number of channels, finest first."""

    def __init__(self, widths: list[int], inputs: int, outputs: list[int], conditions: int) -> None:
        padded = [0, *widths, 0]
        super().__init__(
            UNetLevel(padded[i : i + 3], inputs, count, conditions)
            for i, count in enumerate(outputs)
        )

    def forward(self, inputs: list[Tensor], condition_ids: Tensor) -> list[Tensor]:
        """Map each level's (N, inputs, h, w) to its (N, outputs, h, w)."""
        levels: list[UNetLevel] = list(self)  # type: ignore[arg-type]
        encodings: list[Tensor] = []
        for level, features in zip(levels, inputs, strict=True):
            finer = encodings[-1] if encodings else None
            encodings.append(level.encode(features, finer, condition_ids))
        x = None
        outputs: list[Tensor] = []
        for level in reversed(levels):
            x = level.decode(encodings.pop(), x, condition_ids)
            outputs.insert(0, level.head(x))
        return outputs
