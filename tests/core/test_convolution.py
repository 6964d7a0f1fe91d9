"""The form of a convolution that a GPU runs, against `nn.Conv2d`."""

import pytest
import torch

from transfuse.core.models.convolution import Conv2d


@pytest.mark.parametrize("inputs, outputs, size", [(17, 32, 3), (16, 1, 1), (1, 16, 3), (8, 8, 3)])
def test_aligned_convolution_equals_the_plain_one(inputs, outputs, size):
    torch.manual_seed(0)
    conv, x = Conv2d(inputs, outputs, size, padding=size // 2), torch.rand(2, inputs, 9, 11)
    torch.testing.assert_close(conv.convolve_aligned(x), conv(x))
