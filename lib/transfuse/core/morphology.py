"""Binary morphology on (B, 1, H, W) tensors.

The number of steps depends only on the image size, never on its values. These functions therefore
run without reading anything back from the device, and `torch.export` can trace them.
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def open_mask(mask: Tensor, radius: int) -> Tensor:
    """Erode a boolean mask by a disk and dilate it again, which removes what the disk cannot fit.

    `radius` is in pixels. The image border does not erode the mask.
    """
    offsets = torch.arange(-radius, radius + 1, device=mask.device)
    half_widths = (radius**2 - offsets[:, None].square()).sqrt().round()
    disk = (offsets.abs() <= half_widths).float()[None, None]

    def dilate(mask: Tensor) -> Tensor:
        return F.conv2d(mask.float(), disk, padding=radius) > 0.5

    return dilate(~dilate(~mask))


def label_components(mask: Tensor) -> Tensor:
    """Give each 8-connected region of a boolean mask its own label in 1..HW, and the rest 0.

    This is parallel union-find (FastSV; Zhang, Azad and Hu 2020). Each pixel points to a parent in
    its region, at first itself. Each iteration moves the pointers towards the region's last pixel.
    """
    pixel_count = mask.shape[-2] * mask.shape[-1]
    indices = torch.arange(pixel_count + 1, device=mask.device)
    parent = indices * F.pad(mask.flatten(1), (1, 0))  # (B, 1 + HW); entry 0 is the background
    for _ in range(2 * int(pixel_count).bit_length()):
        grandparent = parent.gather(1, parent)
        largest = F.pad(grandparent[:, 1:].reshape(mask.shape), (1, 1, 1, 1))
        for dim in (-1, -2):  # the maximum over each 3x3 neighbourhood
            before, centre, after = largest.unfold(dim, 3, 1).unbind(-1)
            largest = before.maximum(centre).maximum(after)
        largest = F.pad((largest * mask).flatten(1), (1, 0))
        parent = largest.scatter_reduce(1, parent, largest, "amax")  # a pixel and its parent move
    return parent[:, 1:].reshape(mask.shape)


def fill_from_nearest(values: Tensor, valid: Tensor) -> Tensor:
    """Give each pixel of `values` the value of the nearest pixel where the mask `valid` is true.

    An image without a valid pixel is returned unchanged. This is jump flooding (Rong and Tan 2006):
    each pixel holds its nearest valid pixel so far, and compares it with those held by the eight
    pixels `step` away, while `step` halves.
    """
    height, width = values.shape[-2:]
    rows, columns = (torch.arange(length, device=values.device) for length in (height, width))
    position = torch.stack(torch.meshgrid(rows, columns, indexing="ij")).float()  # (2, H, W)
    nearest = torch.where(valid, position, torch.inf)  # (B, 2, H, W)
    for level in reversed(range(int(max(height, width)).bit_length())):
        step = 2**level
        padded = F.pad(nearest, (step,) * 4, value=torch.inf)
        candidates = F.unfold(padded, 3, dilation=step).unflatten(1, (2, 9))  # (B, 2, 9, HW)
        distance = (candidates - position.view(2, 1, -1)).square().sum(dim=1, keepdim=True)
        best = distance.min(dim=2, keepdim=True).indices.expand(-1, 2, -1, -1)
        nearest = candidates.gather(2, best).view_as(nearest)
    row, column = torch.where(nearest.isfinite(), nearest, position).long().unbind(1)
    return values.flatten(1).gather(1, (row * width + column).flatten(1)).view_as(values)
