"""A clamp with a surrogate gradient beyond its bounds, for training the infrared rule.

The gradient of `Tensor.clamp` is zero beyond its bounds. So a rim that overshoots white would stay
white, however much it raises the loss.
"""

from typing import Any

import torch
from torch import Tensor


class InwardGradient(torch.autograd.Function):
    """Returns zeros, and passes on only those gradients whose descent moves `excess` towards 0."""

    @staticmethod
    def forward(context: Any, excess: Tensor) -> Tensor:
        context.save_for_backward(excess)
        return torch.zeros_like(excess)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        (excess,) = context.saved_tensors
        return gradient * (gradient * excess > 0)


def clamp_result(F: Tensor, lower: Tensor, upper: Tensor, is_training: bool) -> Tensor:
    """Clamp F. If `is_training`, a value beyond a bound gets the gradients that move it back."""
    clamped = F.clamp(lower, upper)
    return clamped + InwardGradient.apply(F - clamped.detach()) if is_training else clamped
