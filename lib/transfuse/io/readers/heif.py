"""HEIC and AVIF, the two image formats in the HEIF container."""

import re
from functools import partial
from pathlib import Path

import numpy as np
from PIL import AvifImagePlugin
from PIL.ExifTags import Base

from transfuse.base.errors import reraise_as_input_error
from transfuse.image.source import (
    Decoded,
    Source,
    apply_orientation,
    get_oriented_size,
    import_optional,
    unpack_array,
)
from transfuse.io import exif, profiles
from transfuse.io.discovery import read_file_header

MAX_METADATA_BYTES = 1 << 20
BIT_DEPTH_BY_AV1_FLAGS = {0x40: 10, 0x60: 12}
AV1_MONOCHROME_FLAG = 0x10


def get_image_brand(header: bytes) -> str | None:
    """Return "avif" or "heic" for a file that starts with `header`, or None for other formats."""
    brands = header[8 : int.from_bytes(header[:4])] if header[4:8] == b"ftyp" else b""
    if re.search(b"avi[fs]", brands):
        return "avif"
    return "heic" if re.search(b"hei[cxms]|hev[cx]|mif1|msf1", brands) else None


def read_heic(path: Path) -> Source:
    """Return the primary image, upright. 10 or 12 bits are scaled to 16."""
    open_heif = partial(
        import_optional("pi_heif", "camera", path).open_heif, path, convert_hdr_to_8bit=False
    )
    reraise = partial(reraise_as_input_error, f"{path}: cannot be read as HEIC", Exception)
    with reraise():
        file = open_heif()

    def decode() -> Decoded:
        with reraise():
            return unpack_array(np.array(open_heif()))

    is_colour, tags = file.mode.startswith("RGB"), exif.parse_exif(file.info.get("exif"))
    profile = profiles.select_profile(file.info.get("icc_profile"), is_colour, tags)
    source = Source(
        str(path), file.size[::-1], decode, is_colour, path, tags, profile, developed=True
    )
    if not (nclx := file.info.get("nclx_profile")):
        return source
    return profiles.apply_cicp(source, nclx["color_primaries"], nclx["transfer_characteristics"])


def read_avif(path: Path) -> Source:
    """Return the primary image, upright. 10 or 12 bits are scaled to 16."""
    reraise = partial(reraise_as_input_error, f"{path}: cannot be read as AVIF", Exception)
    with reraise(), AvifImagePlugin.AvifImageFile(path) as file:
        orientation = file.getexif().get(Base.Orientation, 1)
        size = get_oriented_size(file.height, file.width, orientation)
        info = file.info
    # Neither Pillow nor imagecodecs reports these properties; the primary image's come first.
    metadata = read_file_header(path, MAX_METADATA_BYTES).partition(b"mdat")[0]
    nclx = re.search(rb"colrnclx\0(.)\0(.)", metadata, re.DOTALL)
    av1_flags = b"".join(re.findall(rb"av1C\x81.(.)", metadata, re.DOTALL)) or b"\0"
    bit_depth = BIT_DEPTH_BY_AV1_FLAGS.get(av1_flags[0] & 0x60, 8)
    is_colour = not all(flags & AV1_MONOCHROME_FLAG for flags in av1_flags)

    def decode() -> Decoded:
        with reraise():
            if bit_depth == 8:
                with AvifImagePlugin.AvifImageFile(path) as file:
                    samples = np.array(file)
            else:  # Pillow would reduce it to 8 bits
                stored = profiles.imagecodecs.avif_decode(path.read_bytes())
                samples = (stored << (16 - bit_depth)) | (stored >> (2 * bit_depth - 16))
        pixels, valid = unpack_array(samples)
        if is_colour != (pixels.ndim == 3):  # decoders may expand monochrome to RGB
            pixels = np.dstack([pixels] * 3) if is_colour else pixels[..., 0]
        return apply_orientation(pixels, valid, orientation)

    tags = exif.parse_exif(info.get("exif"))
    profile = profiles.select_profile(info.get("icc_profile"), is_colour, tags)
    source = Source(str(path), size, decode, is_colour, path, tags, profile, developed=True)
    return profiles.apply_cicp(source, ord(nclx[1]), ord(nclx[2])) if nclx else source
