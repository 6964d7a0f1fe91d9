"""EXIF tags as nested dictionaries: parsing, the privacy filter, and exposure settings."""

from contextlib import suppress
from datetime import UTC, datetime
from math import nan
from pathlib import Path
from typing import Any

from PIL import Image
from PIL.ExifTags import IFD, Base

Tags = dict[int, Any]  # tag number -> value; a subdirectory (IFD) is a nested dictionary

# Allowlists of the tags that a result inherits. Any other tag either describes the source's
# storage, or can identify a person, device or location: names, serial numbers, unique IDs, maker
# notes and free text.
IMAGE_TAGS = frozenset({
    Base.Make, Base.Model, Base.DateTime, Base.Copyright,
    Base.XResolution, Base.YResolution, Base.ResolutionUnit,
})  # fmt: skip
CAMERA_TAGS = frozenset({
    Base.ExifVersion, Base.ColorSpace, Base.Gamma, IFD.Interop,
    Base.DateTimeOriginal, Base.DateTimeDigitized,
    Base.OffsetTime, Base.OffsetTimeOriginal, Base.OffsetTimeDigitized,
    Base.SubsecTime, Base.SubsecTimeOriginal, Base.SubsecTimeDigitized,
    Base.ExposureTime, Base.ShutterSpeedValue, Base.FNumber, Base.ApertureValue,
    Base.MaxApertureValue, Base.BrightnessValue, Base.ExposureBiasValue, Base.ExposureProgram,
    Base.ExposureMode, Base.ExposureIndex, Base.ISOSpeedRatings, Base.ISOSpeed,
    Base.SensitivityType, Base.StandardOutputSensitivity, Base.RecommendedExposureIndex,
    Base.MeteringMode, Base.LightSource, Base.Flash, Base.WhiteBalance, Base.SceneCaptureType,
    Base.GainControl, Base.Contrast, Base.Saturation, Base.Sharpness,
    Base.LensMake, Base.LensModel, Base.LensSpecification, Base.DigitalZoomRatio,
    Base.FocalLength, Base.FocalLengthIn35mmFilm, Base.SubjectDistance, Base.SubjectDistanceRange,
    Base.FocalPlaneXResolution, Base.FocalPlaneYResolution, Base.FocalPlaneResolutionUnit,
})  # fmt: skip


def parse_exif(origin: bytes | Path | None) -> Tags:
    """Return the allowlisted tags and the GPS directory of an EXIF block or a TIFF-based file.

    Malformed EXIF gives no tags instead of an error, since the pixels are still usable.
    """
    exif = Image.Exif()
    with suppress(Exception):
        if isinstance(origin, Path):
            with origin.open("rb") as file:
                exif.load_from_fp(file)
                return _extract_tags(exif)
        if origin:
            exif.load(origin)
            return _extract_tags(exif)
    return {}


def _extract_tags(exif: Image.Exif) -> Tags:
    camera_tags = dict(exif.get_ifd(IFD.Exif))
    if IFD.Interop in camera_tags:
        camera_tags[IFD.Interop] = exif.get_ifd(IFD.Interop)
    tags = {int(tag): exif[tag] for tag in IMAGE_TAGS if tag in exif}
    tags[IFD.Exif], tags[IFD.GPSInfo] = camera_tags, exif.get_ifd(IFD.GPSInfo)
    return _select_allowed_tags(tags, keep_location=True)


def _select_allowed_tags(tags: Tags, *, keep_location: bool) -> Tags:
    allowed = {tag: value for tag, value in tags.items() if tag in IMAGE_TAGS}
    allowed[IFD.Exif] = {
        tag: value for tag, value in tags.get(IFD.Exif, {}).items() if tag in CAMERA_TAGS
    }
    if keep_location:
        allowed[IFD.GPSInfo] = tags.get(IFD.GPSInfo)
    return {tag: value for tag, value in allowed.items() if value}


def encode_exif(tags: Tags) -> bytes:
    """Return `tags` as the payload of a JPEG APP1 segment, or b"" if there are none."""
    exif = Image.Exif()
    exif.update(tags)
    return exif.tobytes() if tags else b""


def filter_writable_tags(tags: Tags, *, keep_location: bool = False) -> Tags:
    """Return the tags to write into a result: camera model, time, exposure and copyright.

    Serial numbers, unique IDs, owner and artist names, maker notes and free text are always
    dropped. The GPS directory is dropped unless `keep_location` is true.
    """
    return _drop_invalid_tags(_select_allowed_tags(tags, keep_location=keep_location))


def _drop_invalid_tags(tags: Tags, *parent_directories: int) -> Tags:
    """Drop values that violate the standard, which Pillow can read but not write."""
    valid_tags = {}
    for tag, value in tags.items():
        if isinstance(value, dict):
            value = _drop_invalid_tags(value, tag, *parent_directories)
        elif isinstance(value, str) and not value.isascii():
            value = value.encode("latin-1", "replace")  # restores the bytes that Pillow decoded
        nested_tag = {tag: value}
        for directory in parent_directories:
            nested_tag = {directory: nested_tag}
        with suppress(Exception):
            encode_exif(nested_tag)
            valid_tags[tag] = value
    return valid_tags


def get_capture_time(tags: Tags) -> float:
    """Return the capture time in seconds since 1970 on the camera's clock, or NaN if untagged."""
    camera_tags = tags.get(IFD.Exif, {})
    with suppress(ValueError):
        text = str(camera_tags.get(Base.DateTimeOriginal) or tags.get(Base.DateTime))[:19]
        capture_time = datetime.strptime(text, "%Y:%m:%d %H:%M:%S").replace(tzinfo=UTC)
        digits = "".join(filter(str.isdigit, str(camera_tags.get(Base.SubsecTimeOriginal))))
        return capture_time.timestamp() + float(f"0.{digits}")
    return nan


def get_setting(tags: Tags, tag: int, default: float) -> float:
    """Return the camera setting `tag` if it is a positive number, otherwise `default`."""
    value = tags.get(IFD.Exif, {}).get(tag)
    with suppress(TypeError, ValueError):
        value = float(value[0] if isinstance(value, tuple) else value)
        return value if value > 0 else default
    return default


def compute_exposure(tags: Tags) -> float:
    """Return exposure time (s) x ISO / f-number², or NaN if the exposure time is untagged."""
    exposure_time = get_setting(tags, Base.ExposureTime, nan)
    iso_speed = get_setting(tags, Base.ISOSpeedRatings, 100)
    return exposure_time * iso_speed / get_setting(tags, Base.FNumber, 1) ** 2


def is_adobe_rgb(tags: Tags) -> bool:
    """Return whether the tags declare Adobe RGB, for which cameras embed no ICC profile."""
    camera_tags = tags.get(IFD.Exif, {})
    colour_space = camera_tags.get(Base.ColorSpace)
    interoperability_index = camera_tags.get(IFD.Interop, {}).get(1)
    return colour_space == 2 or (colour_space != 1 and interoperability_index == "R03")
