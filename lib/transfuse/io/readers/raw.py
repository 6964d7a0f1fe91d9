"""Camera RAW files, developed with LibRaw."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from PIL.ExifTags import IFD, Base

from transfuse.base.errors import reraise_as_input_error
from transfuse.image.source import Decoded, Source, import_optional, unpack_array
from transfuse.io import exif

SRGB_COLOUR_SPACE = 1  # a value of the EXIF tag ColorSpace
TRANSPOSE_FLAG = 4  # in LibRaw's `flip`


@contextmanager
def _open_raw(path: Path) -> Iterator[Any]:
    rawpy = import_optional("rawpy", "camera", path)
    with reraise_as_input_error(f"{path}: cannot be read as camera RAW", rawpy.LibRawError):
        with path.open("rb") as file, rawpy.imread(file) as raw:
            yield raw


def read_raw(path: Path, white_balances: list[Any]) -> Source:
    """Return a frame that decodes to upright 16-bit sRGB, without automatic brightening.

    Appends the file's white balance to its stack's `white_balances`, and applies the first.
    """
    with _open_raw(path) as raw:
        sizes, settings, is_colour = raw.sizes, raw.other, raw.num_colors > 1
        white_balances.append(raw.camera_whitebalance)
    timestamp = settings.timestamp
    libraw_tags = {  # the only tags for formats that are not TIFF-based, such as CR3 and RAF
        Base.DateTimeOriginal: timestamp.year > 1970 and f"{timestamp:%Y:%m:%d %H:%M:%S}",
        Base.ExposureTime: settings.shutter_speed,
        Base.FNumber: settings.aperture,
        Base.ISOSpeedRatings: round(settings.iso_speed),
    }
    tags = exif.parse_exif(path)
    camera_tags = {tag: value for tag, value in libraw_tags.items() if value}
    camera_tags |= tags.get(IFD.Exif, {}) | {Base.ColorSpace: SRGB_COLOUR_SPACE}
    tags[IFD.Exif] = {tag: value for tag, value in camera_tags.items() if tag != IFD.Interop}
    height = int(sizes.height / min(sizes.pixel_aspect, 1) + 0.5)
    width = int(sizes.width * max(sizes.pixel_aspect, 1) + 0.5)
    size = (width, height) if sizes.flip & TRANSPOSE_FLAG else (height, width)

    def decode() -> Decoded:
        with _open_raw(path) as raw:
            pixels = raw.postprocess(
                output_bps=16,
                gamma=(2.4, 12.92),  # the sRGB curve
                user_wb=white_balances[0] if white_balances[0][0] > 0 else None,  # None: daylight
                no_auto_bright=True,
                adjust_maximum_thr=0,  # otherwise white follows each frame's brightest pixel
            )
        return unpack_array(pixels)

    return Source(str(path), size, decode, is_colour, path, tags, developed=True)
