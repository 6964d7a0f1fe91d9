"""Separation of colour and alpha, for the readers whose formats can premultiply them."""

import numpy as np
from numpy import ndarray as Array

from transfuse.image.source import Decoded, compute_opaque_mask, drop_alpha


def apply_alpha(samples: Array, alpha: Array | None, *, premultiplied: bool) -> Decoded:
    """Return (H, W, 1 or 3) `samples` as (H, W) or (H, W, 3) pixels, and the opaque pixels' mask.

    `alpha` is (H, W), of the samples' type. If `premultiplied`, the samples are divided by it.
    """
    if alpha is None:
        return drop_alpha(samples), None
    if premultiplied:
        is_float = samples.dtype.kind == "f"
        maximum = 1 if is_float else np.iinfo(samples.dtype).max
        colours = samples / np.where(alpha > 0, alpha / np.float32(maximum), 1)[..., None]
        samples = (colours if is_float else colours.round().clip(None, maximum)).astype(alpha.dtype)
    return drop_alpha(samples), compute_opaque_mask(alpha)
