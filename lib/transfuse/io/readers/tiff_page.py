"""One TIFF page as a frame: tifffile decodes the samples, and this module interprets them."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy import ndarray as Array
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, RESUNIT, TiffFile, TiffPage

from transfuse.base.errors import InputError, reraise_as_input_error, warn_input
from transfuse.image.source import Decoded, PixelSize, Source, apply_orientation, get_oriented_size
from transfuse.io import exif, profiles
from transfuse.io.readers.alpha import apply_alpha

GREY = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
SAMPLE_COUNT_BY_PHOTOMETRIC: dict[int, int] = {  # without alpha
    **dict.fromkeys((*GREY, PHOTOMETRIC.PALETTE), 1),
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.YCBCR: 3,
    PHOTOMETRIC.SEPARATED: 4,
}
RESOLUTION_UNITS = {RESUNIT.INCH: "inch", RESUNIT.CENTIMETER: "cm"}


@contextmanager
def open_tiff(path: Path, **options: Any) -> Iterator[TiffFile]:
    """Open `path` with tifffile's `options`, and re-raise any failure as an InputError."""
    with reraise_as_input_error(f"{path}: cannot be read as TIFF", Exception):
        with TiffFile(path, **options) as tiff:
            yield tiff


def get_alpha_index(page: Any) -> int | None:
    """Return the index of the page's alpha sample, or None."""
    if page.photometric == PHOTOMETRIC.RGB and page.samplesperpixel == 4 and not page.extrasamples:
        return 3  # OpenCV omits the ExtraSamples tag
    first_extra = page.samplesperpixel - len(page.extrasamples)
    return next((first_extra + i for i, kind in enumerate(page.extrasamples) if kind), None)


def create_source(
    page: Any,
    path: Path,
    name: str,
    *,
    tags: exif.Tags,
    pixel_size: PixelSize | None = None,
    channel: int | None = None,
    sample: int | None = None,
    plane: int = 0,
) -> Source:
    """Return a frame for a tifffile `page` of the file at `path`.

    `sample` selects one of the page's samples as a grey frame. `plane` selects an image that
    follows the page's own without a header, as in ImageJ stacks over 4 GB.
    """
    header = page.keyframe
    _validate_page(header, name)
    colour_count = SAMPLE_COUNT_BY_PHOTOMETRIC[header.photometric]
    unused_count = header.samplesperpixel - colour_count - (get_alpha_index(header) is not None)
    if sample is None and unused_count > 0:
        warn_input(f"{path}: left out {unused_count} extra channels (neither colour nor alpha)")
    is_colour = sample is None and header.photometric not in GREY
    is_float = header.dtype.kind == "f"
    profile = profiles.select_profile(header.iccprofile, is_colour, tags)
    orientation = header.tags.valueof("Orientation", 1)
    unit = RESOLUTION_UNITS.get(header.resolutionunit)
    if not pixel_size and unit and "XResolution" in header.tags and all(header.resolution):
        pixel_size = 1 / header.resolution[0], 1 / header.resolution[1], unit
    return Source(
        name,
        get_oriented_size(header.imagelength, header.imagewidth, orientation),
        partial(_decode, path, page.offset, plane, sample),
        is_colour,
        path,
        tags,
        profile,
        floating=is_float,
        developed=is_colour
        and profile is not None
        and header.bitspersample in (8, 16)
        and not is_float,
        channel=channel,
        pixel_size=pixel_size,
    )


def _validate_page(page: Any, name: str) -> None:
    is_jpeg = page.compression in (COMPRESSION.JPEG, COMPRESSION.OJPEG)  # which decodes to RGB
    if page.dtype is None or page.dtype.kind == "c":
        variant = f"{page.dtype or 'nonstandard'} samples"
    elif page.imagedepth > 1:
        variant = "three-dimensional pages"
    elif page.photometric not in SAMPLE_COUNT_BY_PHOTOMETRIC or (
        page.photometric == PHOTOMETRIC.YCBCR and not is_jpeg and page.is_subsampled
    ):
        variant = f"the colour model {getattr(page.photometric, 'name', page.photometric)}"
    elif page.photometric == PHOTOMETRIC.MINISWHITE and page.dtype.kind not in "bu":
        variant = f"min-is-white {page.dtype} samples, which define no black,"
    else:
        return
    raise InputError(f"{name}: TIFF with {variant} is not supported; export it as grey or RGB")


def _decode(path: Path, page_offset: int, plane: int, sample: int | None) -> Decoded:
    with open_tiff(path) as tiff:
        tiff.filehandle.seek(page_offset)  # indexing would traverse all the preceding pages
        page = TiffPage(tiff, index=0)
        page.dataoffsets = tuple(offset + plane * page.nbytes for offset in page.dataoffsets)
        if max(np.add(page.dataoffsets, page.databytecounts)) > tiff.filehandle.size:
            raise InputError(f"{path}: is truncated")
        stored = page.asarray(squeeze=False)[:, 0]  # (planar samples, H, W, interleaved samples)
        samples = stored[0] if len(stored) == 1 else np.moveaxis(stored[..., 0], 0, -1)
        alpha_index, no_data = get_alpha_index(page), page.tags.valueof("GDAL_NODATA")
        alpha = None if alpha_index is None else samples[..., alpha_index]
        if sample is None:
            samples = samples[..., : SAMPLE_COUNT_BY_PHOTOMETRIC[page.photometric]]
        else:
            samples = samples[..., sample : sample + 1]
        pixels, valid = apply_alpha(
            _convert_to_grey_or_rgb(samples, page),
            alpha,
            premultiplied=EXTRASAMPLE.ASSOCALPHA in page.extrasamples,
        )
        if no_data is not None:
            has_data = ~(np.isnan(samples) | (samples == float(no_data))).all(axis=2)
            valid = has_data if valid is None else valid & has_data
        return apply_orientation(pixels, valid, page.tags.valueof("Orientation", 1))


def _convert_to_grey_or_rgb(samples: Array, page: Any) -> Array:
    """Map (H, W, C) `samples` to (H, W, 1 or 3), in which zero is black."""
    if page.photometric == PHOTOMETRIC.PALETTE:
        palette = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
        return palette.astype(np.uint8).take(samples[..., 0], axis=0)
    bit_depth = page.bitspersample if isinstance(page.bitspersample, int) else 8
    if bit_depth < 8:
        samples, bit_depth = np.rint(samples * (255 / (2**bit_depth - 1))).astype(np.uint8), 8
    maximum = 1 if samples.dtype.kind == "f" else 2**bit_depth - 1
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        return maximum - samples
    if page.photometric == PHOTOMETRIC.SEPARATED and samples.shape[2] == 4:  # CMYK
        rgb = (maximum - samples[..., :3]) * (1 - samples[..., 3:] / np.float32(maximum))
        return (rgb if maximum == 1 else rgb.round()).astype(samples.dtype)
    is_decoded_to_rgb = page.compression in (COMPRESSION.JPEG, COMPRESSION.OJPEG)
    if page.photometric == PHOTOMETRIC.YCBCR and not is_decoded_to_rgb:
        ycbcr = Image.frombytes("YCbCr", samples.shape[1::-1], samples.tobytes())
        return np.array(ycbcr.convert("RGB"))
    return samples
