"""Encoding pixels in each format. Python writes the bytes, because it reports a full disk."""

import io
import struct
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import lazy_loader
import numpy as np
from numpy import ndarray as Array
from PIL import Image, PngImagePlugin, TiffImagePlugin
from PIL.ExifTags import IFD, Base

from transfuse.base.errors import reraise_as_input_error
from transfuse.base.files import has_suffix, write_atomically
from transfuse.image.source import PixelSize
from transfuse.io import exif
from transfuse.io.discovery import TIFF_SUFFIXES
from transfuse.io.signature import SIGNATURE

imagecodecs = lazy_loader.load("imagecodecs")  # arrays and training work without it

UNITS_PER_INCH = {
    "inch": 1, "m": 0.0254, "cm": 2.54, "mm": 25.4, "µm": 25.4e3, "nm": 25.4e6, "Å": 254e6,
}  # fmt: skip


@dataclass
class Header:
    """The metadata written with the pixels."""

    profile: bytes | None = None  # ICC
    tags: exif.Tags = field(default_factory=dict)
    pixel_size: PixelSize | None = None
    signature: bytes = SIGNATURE

    @property
    def dpi(self) -> tuple[float, float] | None:
        """Horizontal and vertical pixels per inch, if the pixel size has a known unit."""
        width, height, unit = self.pixel_size or (0, 0, "")
        if unit not in UNITS_PER_INCH:
            return None
        return UNITS_PER_INCH[unit] / width, UNITS_PER_INCH[unit] / height


def write_image(
    path: Path,
    pixels: Array,
    header: Header | None = None,
    *,
    channels: bool = False,
    overwrite: bool = True,
) -> None:
    """Write (H, W) or (H, W, 3) pixels, of a dtype that the format named by the suffix holds.

    A TIFF file also takes (H, W, 2 or 4) with alpha last or, with `channels`, (H, W, channels).
    """
    header = header or Header()
    with (
        reraise_as_input_error(f"{path}: cannot be written", ValueError, RuntimeError),
        write_atomically(path, overwrite=overwrite) as temporary_path,
        temporary_path.open("w+b") as file,
    ):
        if has_suffix(path, TIFF_SUFFIXES):
            write_tiff(file, pixels, header, channels, ome=has_suffix(path.stem, (".ome",)))
        else:
            file.write(ENCODERS[path.suffix.lower()](np.ascontiguousarray(pixels), header))


def write_pages(
    path: Path, pages: Iterable[Array], byte_count: int, *, overwrite: bool = True
) -> None:
    """Write (H, W) pages, `byte_count` bytes in total, as one TIFF file, holding one at a time."""
    from tifffile import TiffWriter

    with (
        write_atomically(path, overwrite=overwrite) as temporary_path,
        TiffWriter(temporary_path, bigtiff=byte_count > 2**31, ome=False) as file,
    ):
        for page in pages:
            file.write(page, metadata=None, software=SIGNATURE.decode(), **select_compression(page))


def select_compression(pixels: Array) -> dict[str, Any]:
    """Return tifffile's arguments for fast, lossless compression of `pixels`."""
    predictor = pixels.dtype.kind in "ui"  # few programs read the floating-point predictor
    return {"compression": "zlib", "compressionargs": {"level": 1}, "predictor": predictor}


def write_tiff(file: BinaryIO, pixels: Array, header: Header, channels: bool, ome: bool) -> None:
    """Write a TIFF file: ImageJ's or OME's variant for channels or a microscope's length unit."""
    import tifffile

    sample_count = 1 if channels else np.atleast_3d(pixels).shape[2]
    has_colour, has_alpha = sample_count > 2, sample_count % 2 == 0
    bigtiff = pixels.nbytes > 2**31
    width, height, unit = header.pixel_size or (0, 0, "")
    is_scientific = (channels or unit not in ("", "inch", "cm")) and not has_alpha
    suits_imagej = pixels.dtype.char in ("B" if has_colour else "BHf") and not bigtiff
    ome = ome or (is_scientific and not suits_imagej)
    imagej = is_scientific and not ome
    arguments: dict[str, Any] = select_compression(pixels) | {"resolution": header.dpi}
    description = {"axes": "CYX" if channels else "YXS"[: pixels.ndim]}
    if imagej and unit:
        description["unit"] = unit.replace("µ", "u").encode("unicode_escape").decode()
        arguments |= {"resolution": (1 / width, 1 / height), "resolutionunit": "NONE"}
    if ome and header.dpi:
        for axis, length in (("X", width), ("Y", height)):
            description[f"PhysicalSize{axis}"] = str(length)
            description[f"PhysicalSize{axis}Unit"] = unit.replace("inch", "in")
    if has_alpha:
        arguments |= {"extrasamples": ["unassalpha"], "planarconfig": "contig"}
    extra_tags: list[Any] = []
    for tag, value in header.tags.items():
        if isinstance(value, dict):  # an offset, set later, which tifffile accepts only by name
            extra_tags.append((tifffile.TIFF.TAGS[tag], "I", 1, 16, True))
        elif tag == Base.ImageDescription and (imagej or ome):
            continue  # those variants store their axes in this tag
        elif isinstance(value, str | bytes):
            extra_tags.append((tag, "s" if tag < Base.XPTitle else "B", len(value), value, True))
    with tifffile.TiffWriter(file, bigtiff=bigtiff, imagej=imagej, ome=ome) as writer:
        writer.write(
            np.moveaxis(pixels, 2, 0) if channels else pixels,
            photometric="rgb" if has_colour else "minisblack",
            metadata=description if imagej or ome else None,
            iccprofile=header.profile,
            extratags=extra_tags,
            software=header.signature.decode() or False,
            **arguments,
        )
    for tag in header.tags.keys() & {IFD.Exif, IFD.GPSInfo}:
        append_tiff_directory(file, tag, header.tags[tag], bigtiff)
    file.seek(0, io.SEEK_END)
    file.write(header.signature)  # a long description moves the Software tag far from the start


def append_tiff_directory(file: BinaryIO, tag: int, entries: exif.Tags, bigtiff: bool) -> None:
    """Append an EXIF or GPS directory, which tifffile cannot write, and point `tag` at it."""
    import tifffile

    file.seek(0)
    directory = TiffImagePlugin.ImageFileDirectory_v2(file.read(16 if bigtiff else 8), group=tag)
    directory.update(entries)
    file.write(bytes(file.seek(0, io.SEEK_END) % 2))  # directories begin at even offsets
    offset = file.tell()
    file.write(directory.tobytes(offset))
    file.seek(0)
    with tifffile.TiffFile(file) as tiff:
        tiff.pages.first.tags[tag].overwrite(offset)


def encode_png(pixels: Array, header: Header) -> bytes:
    """Encode with libpng, since Pillow lacks 16-bit colour, and insert the metadata chunks."""
    strategy, row_filter = imagecodecs.PNG.STRATEGY.RLE, imagecodecs.PNG.FILTER.SUB  # both fast
    data = bytes(imagecodecs.png_encode(pixels, level=1, strategy=strategy, filter=row_filter))
    chunks = io.BytesIO()
    PngImagePlugin.putchunk(chunks, b"tEXt", b"Software\0" + header.signature)
    if header.profile:
        PngImagePlugin.putchunk(chunks, b"iCCP", b"ICC profile\0\0" + zlib.compress(header.profile))
    if header.tags:
        exif_block = exif.encode_exif(header.tags).removeprefix(b"Exif\0\0")
        PngImagePlugin.putchunk(chunks, b"eXIf", exif_block)
    if header.dpi and max(header.dpi) < 5e7:
        pixels_per_metre = (round(dpi / 0.0254) for dpi in header.dpi)
        PngImagePlugin.putchunk(chunks, b"pHYs", struct.pack(">IIB", *pixels_per_metre, 1))
    return data[:33] + chunks.getvalue() + data[33:]  # after the magic bytes and the IHDR chunk


def encode_with_pillow(pixels: Array, header: Header, file_format: str, **arguments: Any) -> bytes:
    """Encode uint8 pixels with their profile, EXIF and resolution."""
    if header.dpi and max(header.dpi) < 2**16:
        arguments["dpi"] = header.dpi
    arguments |= {"icc_profile": header.profile, "exif": exif.encode_exif(header.tags)}
    data = io.BytesIO()
    Image.fromarray(pixels).save(data, file_format, **arguments)
    return data.getvalue()


def encode_jpeg(pixels: Array, header: Header) -> bytes:
    """Encode at quality 95, without chroma subsampling."""
    if max(pixels.shape) > 65_500:
        raise ValueError("JPEG holds at most 65,500 pixels a side")
    data = encode_with_pillow(pixels, header, "JPEG", quality=95, subsampling="4:4:4")
    comment = b"\xff\xfe" + struct.pack(">H", len(header.signature) + 2) + header.signature
    return data[:-2] + comment + data[-2:]  # before the end-of-image marker


def encode_webp(pixels: Array, header: Header) -> bytes:
    """Encode losslessly."""
    xmp = b'<x:xmpmeta xmlns:x="adobe:ns:meta/" x:xmptk="' + header.signature + b'"/>'
    return encode_with_pillow(pixels, header, "WEBP", lossless=True, quality=50, xmp=xmp)


def encode_bmp(pixels: Array, header: Header) -> bytes:
    """Encode without metadata. The signature follows the pixels, where readers ignore it."""
    data = encode_with_pillow(pixels, header, "BMP") + header.signature
    return data[:2] + struct.pack("<I", len(data)) + data[6:]  # the header's file size


def encode_exr(pixels: Array, header: Header) -> bytes:
    """Encode float32 pixels with ZIP compression."""
    import OpenEXR

    data = io.BytesIO()
    attributes = {"software": header.signature.decode(), "compression": OpenEXR.ZIP_COMPRESSION}
    OpenEXR.File(attributes, {"RGB" if pixels.ndim == 3 else "Y": pixels}).write(data)
    return data.getvalue()


ENCODERS = {
    ".png": encode_png, ".jpg": encode_jpeg, ".jpeg": encode_jpeg, ".webp": encode_webp,
    ".bmp": encode_bmp, ".exr": encode_exr,
}  # fmt: skip
