"""What every reader returns: a frame described by its header, and decoded on demand."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy import ndarray as Array

from transfuse.base.errors import InputError

MAX_PIXELS, MAX_FRAMES = 250_000_000, 2000  # in a frame, and in a stack
Decoded = tuple[Array, Array | None]  # pixels, and their validity mask (None: all are valid)
ValueRange = tuple[float, float]  # the values shown as black and white
PixelSize = tuple[float, float, str]  # width, height and their unit


@dataclass
class Source:
    """One frame. All its fields are known from the header alone."""

    name: str
    size: tuple[int, int]  # height and width, after EXIF orientation
    decode: Callable[[], Decoded]
    colour: bool = False
    path: Path | None = None
    tags: dict[int, Any] = field(default_factory=dict)  # EXIF, by tag number
    profile: bytes | None = None  # ICC; without one, colours are sRGB
    floating: bool = False  # stored as floats
    linear: bool = False  # values are proportional to light, and 1 is white, as in EXR
    developed: bool = False  # its reader has scaled white to its dtype's maximum
    channel: int | None = None  # its channel index in a microscope's stack
    pixel_size: PixelSize | None = None
    unit: str = ""  # the physical unit of its values, such as "°C", "HU" or "SUV"
    window: ValueRange | None = None  # the display range that its file specifies, in that unit
    _mask: bytes | None = field(default=None, init=False, repr=False)  # compressed; b"": no mask

    def __post_init__(self) -> None:
        if not 0 < self.size[0] * self.size[1] <= MAX_PIXELS:
            limit = f"a frame may have from 1 pixel to {MAX_PIXELS // 10**6} megapixels"
            raise InputError(f"{self}: {limit}")

    def __str__(self) -> str:
        return f"{self.name} is {self.size[1]}x{self.size[0]}"

    def add_step(self, step: Callable[[Array, Array | None], Decoded], **changes: Any) -> "Source":
        """Return a copy that applies `step(pixels, mask)` after decoding, with `changes` made."""
        return replace(self, decode=lambda: step(*self.decode()), **changes)

    def load(self) -> Array:
        """Decode to (H, W) or (H, W, 3), in the stored dtype. Missing pixels hold the minimum."""
        pixels, present = self.decode()
        if present is None or present.all():
            self._mask = b""
            return pixels
        self._mask = zlib.compress(np.packbits(present).tobytes(), 1)
        minimum = pixels[present].min() if present.any() else pixels.dtype.type(0)
        return np.where(present if pixels.ndim == 2 else present[..., None], pixels, minimum)

    def present(self) -> Array | None:
        """Return an (H, W) bool mask, False at missing pixels; or None if none is missing."""
        if self._mask is None:
            self.load()
        if not self._mask:
            return None
        bits = np.frombuffer(zlib.decompress(self._mask), np.uint8)
        return np.unpackbits(bits, count=self.size[0] * self.size[1]).view(bool).reshape(self.size)


def create_array_source(array: Array, name: str) -> Source:
    """Wrap an (H, W) or (H, W, 1, 3 or 4) array of any real dtype. `name` appears in messages."""
    if array.dtype.kind not in "buif":
        raise InputError(f"{name} holds {array.dtype}, not real numbers")
    if not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (1, 3, 4))):
        raise InputError(f"{name} has shape {array.shape}; expected (H, W) or (H, W, 3)")
    colour, floating = array.ndim == 3 and array.shape[2] > 1, array.dtype.kind == "f"
    return Source(name, array.shape[:2], partial(unpack_array, array), colour, floating=floating)


def unpack_array(array: Array) -> Decoded:
    """Split an (H, W) or (H, W, 1 to 4) array into its pixels and their validity mask.

    The last of two or four channels is alpha. Transparent and masked pixels are missing.
    """
    planes = np.atleast_3d(np.asarray(array))
    present = compute_opaque_mask(planes[..., -1]) if planes.shape[2] in (2, 4) else None
    if np.ma.is_masked(array):
        unmasked = np.logical_not(np.atleast_3d(np.ma.getmaskarray(array)).any(axis=2))
        present = unmasked if present is None else present & unmasked
    pixels = drop_alpha(planes)
    if pixels.dtype == bool:
        return pixels * np.uint8(255), present
    return np.ascontiguousarray(pixels, pixels.dtype.newbyteorder("=")), present


def drop_alpha(planes: Array) -> Array:
    """Return (H, W, 1 to 4) planes without their alpha, as (H, W) or (H, W, 3)."""
    return planes[..., :3] if planes.shape[2] > 2 else planes[..., 0]


def compute_opaque_mask(alpha: Array) -> Array | None:
    """Return `alpha > 0`, or None for an all-zero alpha channel, which is only padding."""
    return alpha > 0 if alpha.any() else None


def get_oriented_size(height: int, width: int, orientation: int) -> tuple[int, int]:
    """Return (height, width) after applying an EXIF `orientation`, 1 to 8."""
    return (width, height) if orientation in (5, 6, 7, 8) else (height, width)


def apply_orientation(pixels: Array, present: Array | None, orientation: int) -> Decoded:
    """Apply an EXIF `orientation`, 1 to 8, to the pixels and their validity mask."""
    row_step = -1 if orientation in (3, 4, 7, 8) else 1
    column_step = -1 if orientation in (2, 3, 6, 7) else 1

    def orient(x: Array) -> Array:
        x = x.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else x
        return np.ascontiguousarray(x[::row_step, ::column_step])

    return orient(pixels), None if present is None else orient(present)


def import_optional(module: str, extra: str, path: Path) -> Any:
    """Import `module`, or raise an InputError that names `path` and the `extra` to install."""
    try:
        return import_module(module)
    except ImportError:
        command = f'pip install ".[{extra}]"'
        raise InputError(f"{path}: needs {module}; in the repository, run {command}") from None
