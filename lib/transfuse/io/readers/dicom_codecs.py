"""A pydicom decoding plugin for the JPEG family of transfer syntaxes, using imagecodecs."""

from typing import Any

import imagecodecs


def is_available(syntax: str) -> bool:
    """Required by pydicom's plugin interface. `decode_frame` rejects unsupported syntaxes."""
    return True


def decode_frame(data: bytes, runner: Any) -> bytes:
    """Decode one compressed frame, and report its layout to pydicom's `runner`."""
    syntax, name = runner.transfer_syntax, runner.transfer_syntax.name
    if "2000" in name:
        pixels = imagecodecs.jpeg2k_decode(data)
    elif "JPEG-LS" in name:
        pixels = imagecodecs.jpegls_decode(data)
    elif "JPEG " in name:
        # Equal input and output spaces disable libjpeg's conversion; pydicom does its own.
        space = "RGB" if runner.samples_per_pixel == 3 else None
        pixels = imagecodecs.jpeg8_decode(data, colorspace=space, outcolorspace=space)
    else:
        raise ValueError(f"the transfer syntax {name} ({syntax}) is not supported")
    runner.set_option("planar_configuration", int(pixels.ndim == 3 and pixels.shape[2] != 3))
    runner.set_option("bits_allocated", 8 * pixels.itemsize)
    return pixels.tobytes()
