"""A convolution that computes what `nn.Conv2d` does, in shapes that suit a GPU."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Conv2d(nn.Conv2d):
    """`nn.Conv2d` with stride 1 and a bias. cuDNN is slow for 17 input or 1 output channels."""

    def forward(self, x: Tensor) -> Tensor:
        return self.convolve_aligned(x) if x.is_cuda else super().forward(x)

    def convolve_aligned(self, x: Tensor) -> Tensor:
        """Convolve (B, C, H, W), with zero channels added up to a multiple of 8."""
        assert self.bias is not None
        if self.out_channels == 1 and self.kernel_size == (1, 1):  # a weighted sum of the channels
            return (x * self.weight).sum(dim=1, keepdim=True) + self.bias
        if self.in_channels == 1 or self.in_channels % 8 == 0:
            return super().forward(x)
        zero_channels = (0, 0, 0, 0, 0, -self.in_channels % 8)
        x = F.pad(x, zero_channels).contiguous(memory_format=torch.channels_last)
        return F.conv2d(x, F.pad(self.weight, zero_channels), self.bias, padding=self.padding)
