"""Radiometric JPEG files: FLIR's temperatures and visible image, decoded with flyr."""

import struct
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from io import BytesIO
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image, JpegImagePlugin
from PIL.ExifTags import Base

from transfuse.base.errors import InputError, reraise_as_input_error
from transfuse.image.source import (
    Decoded,
    Source,
    apply_orientation,
    get_oriented_size,
    import_optional,
    unpack_array,
)
from transfuse.io import exif

TEMPERATURE_UNIT = "°C"
THERMAL_RECORD, VISIBLE_RECORD, PLACEMENT_RECORD = 1, 14, 42  # record types in FLIR's container
IMAGE_HEADER_BYTES = 32
DJI_SENSOR_BYTES = (640 * 512 * 2, 1280 * 1024 * 2)  # 16-bit counts
Records = dict[int, tuple[int, int, int, int]]  # as in flyr: type -> (0, type, offset, length)
Size = tuple[int, int]  # height and width


@dataclass
class Thermogram:
    """A FLIR radiometric JPEG. Its JPEG image is only a palette preview, with text and a logo."""

    path: Path
    container: bytes  # in FLIR's "FFF" format
    records: Records
    preview_size: Size
    orientation: int
    tags: exif.Tags

    @cached_property
    def _parsed(self) -> Any:
        flyr = import_optional("flyr.flyr", "flir", self.path)
        with _reraise_for(self.path), self.path.open("rb") as file:
            return flyr.parse_thermogram(BytesIO(self.container), self.records, file)

    def get_size(self, record_type: int) -> Size | None:
        """Return the stored size of an image record, or None if the file has no such record."""
        if record_type not in self.records:
            return None
        with _reraise_for(self.path):
            marker, width, height = struct.unpack_from(
                "<3H", self.container, self.records[record_type][2]
            )
            if marker >= 0x100:
                raise ValueError("big-endian image records are not supported")
        return height, width

    def _create_source(self, description: str, size: Size, decode: Any, **fields: Any) -> Source:
        return Source(
            f"{self.path}{description}",
            get_oriented_size(*size, self.orientation),
            lambda: apply_orientation(*decode(), self.orientation),  # type: ignore[call-arg]
            path=self.path,
            tags=self.tags,
            **fields,
        )

    def create_thermal_source(self, size: Size | None = None, *, embedded: bool = False) -> Source:
        """Return float32 temperatures in °C, at the sensor's size or scaled to `size`.

        If `embedded` is true, `size` is that of the embedded visible image, and the temperatures
        are positioned on it by the file's scale and offset.
        """
        size = size or self.get_size(THERMAL_RECORD) or self.preview_size
        decode = partial(self._decode_temperatures, size, embedded)
        return self._create_source("", size, decode, floating=True, unit=TEMPERATURE_UNIT)

    def create_source_pair(self) -> list[Source]:
        """Return the temperatures, positioned on the embedded visible image, and that image."""
        size = self.get_size(VISIBLE_RECORD)
        if size is None or PLACEMENT_RECORD not in self.records:
            raise InputError(f"{self.path}: holds no visible image; give one as the second input")
        thermal = self.create_thermal_source(size, embedded=True)
        return [
            replace(thermal, name=f"{self.path}, thermal image"),
            self._create_source(", visible image", size, self._decode_visible, colour=True),
        ]

    def _decode_temperatures(self, size: Size, embedded: bool) -> Decoded:
        # Counts outside the calibrated range have no temperature, and give NaN.
        with _reraise_for(self.path), np.errstate(invalid="ignore", divide="ignore"):
            celsius = self._parsed.celsius.astype(np.float32)
            if not (valid := np.isfinite(celsius)).any():
                raise ValueError("its calibration gives no valid temperature")
            output_size, sensor_size = np.array(size[::-1]), np.array(celsius.shape[::-1])  # x, y
            scale, offset = output_size / sensor_size, np.zeros(2)
            if embedded:  # the thermal image is 1 / real_to_ir as wide, and offset from the centre
                placement = self._parsed.pip_info
                scale = np.full(2, scale[0] / placement.real_to_ir)
                offset = np.array([placement.offset_x, placement.offset_y])
        translation = (output_size - 1) / 2 + offset - scale * (sensor_size - 1) / 2
        warp = partial(cv2.warpAffine, M=np.column_stack([np.diag(scale), translation]))
        filled = np.where(valid, celsius, celsius[valid].min())
        return (
            warp(filled, dsize=size[::-1], borderMode=cv2.BORDER_REPLICATE),
            warp(valid.astype(np.uint8), dsize=size[::-1], flags=cv2.INTER_NEAREST) > 0,
        )

    def _decode_visible(self) -> Decoded:
        _, _, offset, length = self.records[VISIBLE_RECORD]
        data = BytesIO(self.container[offset + IMAGE_HEADER_BYTES : offset + length])
        with _reraise_for(self.path), Image.open(data, formats=("JPEG", "PNG")) as image:
            is_ycbcr = image.format == "PNG" and image.mode == "RGB"  # as in the FLIR B60
            decoded = Image.merge("YCbCr", image.split()) if is_ycbcr else image
            return unpack_array(np.array(decoded.convert("RGB")))


def _reraise_for(path: Path) -> Any:
    return reraise_as_input_error(f"{path}: its FLIR thermal data cannot be read", Exception)


def open_thermogram(path: Path) -> Thermogram | None:
    """Return the FLIR thermogram at `path`, or None if the file holds no temperatures.

    Raises InputError for DJI's radiometric format, which only DJI's software can calibrate.
    """
    segments = []
    with suppress(Exception), JpegImagePlugin.JpegImageFile(path) as image:
        segments, preview_size = image.applist, (image.height, image.width)
        tags = exif.parse_exif(image.info.get("exif"))
    if not segments:
        return None
    if str(tags.get(Base.Make)).startswith("DJI"):
        for marker in ("APP3", "APP4"):
            if sum(len(data) for name, data in segments if name == marker) in DJI_SENSOR_BYTES:
                raise InputError(
                    f"{path}: holds DJI radiometric data, which is not supported; export its "
                    "temperatures as TIFF with DJI's Thermal SDK, or save its preview as PNG"
                )
    container = b"".join(data[8:] for _, data in segments if data.startswith(b"FLIR\0"))
    if not container.startswith((b"FFF\0", b"AFF\0")):
        return None
    with _reraise_for(path):
        records, orientation = _parse_records(container), image.getexif().get(Base.Orientation, 1)
    if THERMAL_RECORD not in records:
        return None
    return Thermogram(path, container, records, preview_size, orientation, tags)


def _parse_records(container: bytes) -> Records:
    """Parse the container's index. flyr assumes big-endian, but the Zenmuse XT's is not."""
    version = int.from_bytes(container[20:24], "big")
    byte_order = ">" if version < 0x10000 else "<"
    start, count = struct.unpack_from(f"{byte_order}2I", container, 24)
    entries = struct.iter_unpack(f"{byte_order}H10x2I12x", container[start : start + 32 * count])
    records = {kind: (0, kind, offset, length) for kind, offset, length in entries if kind}
    if not records or any(
        start + length > len(container) for *_, start, length in records.values()
    ):
        raise ValueError("the container is truncated")
    return records


def match_visible_size(sources: list[Source]) -> list[Source]:
    """Bring FLIR temperatures to the size of a separate visible image, where their file says how.

    That is so if the visible image has the size of the embedded one, or else of the preview.
    """
    visible_size = next((s.size for s in sources if s.unit != TEMPERATURE_UNIT), None)

    def resample(source: Source) -> Source:
        if visible_size in (None, source.size) or source.unit != TEMPERATURE_UNIT:
            return source
        if not (visible_size and source.path and (thermogram := open_thermogram(source.path))):
            return source
        size = get_oriented_size(*visible_size, thermogram.orientation)
        if size == thermogram.get_size(VISIBLE_RECORD) and PLACEMENT_RECORD in thermogram.records:
            return thermogram.create_thermal_source(size, embedded=True)
        return thermogram.create_thermal_source(size) if size == thermogram.preview_size else source

    return list(map(resample, sources))
