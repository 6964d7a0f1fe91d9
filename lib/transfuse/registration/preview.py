"""Registered frames at reduced size, on which replacements are planned."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy import ndarray as Array

from transfuse.image.ranges import get_dtype_range
from transfuse.registration.histogram_matching import match_channels
from transfuse.registration.warping import (
    WarpedStack,
    apply_gain,
    build_resize_transform,
    convert_for_opencv,
    warp_image,
)

BYTE_RANGE = get_dtype_range(np.dtype(np.uint8))


@dataclass
class Preview:
    """A registered frame at reduced size and in 8 bits, for which OpenCV is fastest."""

    image: Array  # (h, w, channels) uint8
    valid_mask: Array  # (h, w) bool

    @classmethod
    def load_frame(cls, warped: WarpedStack, index: int, max_side: int) -> "Preview":
        """Halve frame `index` until its longer side is at most `max_side`, and register it."""
        stack = warped.stored
        image = convert_for_opencv(stack.pixels(index))
        while max(image.shape[:2]) > max_side:
            image = cv2.resize(image, (max(1, image.shape[1] // 2), max(1, image.shape[0] // 2)))
        image, size = stack.scales[index].convert(image, np.uint8), image.shape[:2]
        if (transform := stack.report.frames[index].motion) is not None:
            downscale = build_resize_transform(stack.size, size)
            transform = downscale @ transform @ np.linalg.inv(downscale)
            flags = cv2.INTER_LINEAR, cv2.BORDER_REPLICATE
            image = warp_image(image, transform, size, *flags, warped.flows.get(index))
        if gain := stack.report.frames[index].gain:
            image = apply_gain(image, BYTE_RANGE, gain)
        valid_mask: Array = np.ones(size, np.uint8)
        if (full_mask := warped.compute_valid_mask(index)) is not None:
            valid_mask = cv2.resize(
                full_mask.view(np.uint8), size[::-1], None, 0, 0, cv2.INTER_NEAREST
            )
            valid_mask = cv2.erode(valid_mask, np.ones((3, 3), np.uint8))
        return cls(np.atleast_3d(image), valid_mask.view(bool))

    def pair_with(self, target: "Preview") -> tuple[Array, Array, Array]:
        """Return this image with `target`'s channels, `target`'s image, and their valid mask."""
        image = match_channels(self.image, target.image.shape[2]).astype(np.uint8, copy=False)
        return image, target.image, self.valid_mask & target.valid_mask
