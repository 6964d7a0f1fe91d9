"""Radiometric JPEG files from FLIR and DJI."""

import io
import struct

import numpy as np
import pytest
from PIL import Image
from PIL.ExifTags import Base
from reading import read_pixels

from transfuse import InputError
from transfuse.io.sources import open_scene, open_sources

COUNTS = np.pad(np.full((3, 3), 15_000), ((4, 17), (20, 9)), constant_values=11_000)
CELSIUS = 1400 / np.log(14000 / 0.02 / (COUNTS - 5000) + 1) - 273.15  # Planck's law
PREVIEW_SIZE = (48, 64)


def write_jpeg(path, marker, payloads, **options):
    """Write a black preview, preceded by one application segment for each payload."""
    jpeg = io.BytesIO()
    Image.new("RGB", PREVIEW_SIZE[::-1]).save(jpeg, "JPEG", **options)
    segments = b"".join(
        struct.pack(">BBH", 0xFF, marker, len(data) + 2) + data for data in payloads
    )
    path.write_bytes(jpeg.getvalue()[:2] + segments + jpeg.getvalue()[2:])
    return path


def write_flir(path, visible=None, *, byte_order=">", visible_format="JPEG", **options):
    """Write COUNTS. On `visible`, they span half the width and are offset by (10, -6) pixels."""

    def pack_image(pixels, data):
        return struct.pack("<HHH26x", 2, *pixels.shape[1::-1]) + data

    calibration = bytearray(900)
    struct.pack_into("<6f4xf", calibration, 32, 1, 0, 293, 293, 293, 1, 0.5)
    struct.pack_into(
        "<3f12x5f", calibration, 88, 14000, 1400, 1, 0.0066, 0.013, -0.002, -0.007, 1.9
    )
    struct.pack_into("<if", calibration, 776, -5000, 0.02)
    records = {1: pack_image(COUNTS, COUNTS.astype("<u2").tobytes()), 32: calibration}
    if visible is not None:
        image, encoded = Image.fromarray(visible), io.BytesIO()
        if visible_format == "PNG":
            image = Image.fromarray(np.array(image.convert("YCbCr")))
        image.save(encoded, visible_format, quality=95)
        records[14] = pack_image(visible, encoded.getvalue())
        records[42] = struct.pack("<f6h", 2, 10, -6, 0, COUNTS.shape[1], 0, len(COUNTS))
    index, body = b"", b""
    for record_type, record in records.items():
        index += struct.pack(f"{byte_order}H10xII12x", record_type, 256 + len(body), len(record))
        body += record
    header = struct.pack(f"{byte_order}4s16xIII32x", b"FFF", 100, 64, 6)
    container = header + index.ljust(192, b"\0") + body
    return write_jpeg(path, 0xE1, [b"FLIR\0\1\0\0" + container], **options)


@pytest.mark.parametrize("options", [{}, {"byte_order": "<"}, {"visible_format": "PNG"}])
def test_single_flir_file_gives_positioned_temperatures_and_visible_image(tmp_path, pair, options):
    thermal, visible = open_scene(write_flir(tmp_path / "a.jpg", pair[0], **options), "infrared")
    expected_mask = np.zeros((96, 128), bool)
    expected_mask[18:66, 42:106] = True
    np.testing.assert_array_equal(thermal.present(), expected_mask)
    celsius = thermal.load()
    assert np.argwhere(celsius > celsius.max() - 1).mean(axis=0) == pytest.approx((28.5, 84.5))
    assert thermal.unit == "°C" and celsius.min() == pytest.approx(CELSIUS.min(), abs=0.1)
    assert np.abs(visible.load() - pair[0].astype(float)).mean() < 3


def test_fuse_and_score_commands_accept_single_flir_file(tmp_path, command, pair):
    write_flir(tmp_path / "flir.jpg", pair[0])
    assert command("fuse", "flir.jpg", "--task", "infrared", "-o", "out.jpg")[0] == 0
    assert read_pixels(tmp_path / "out.jpg")[28, 84].mean() > pair[0][28, 84].mean() + 30
    assert command("score", "flir.jpg", "--fused", "out.jpg", "-m", "q_abf")[0] == 0


@pytest.mark.parametrize(
    "visible_size, expected_size, expected_hot_spot",
    [
        (COUNTS.shape, COUNTS.shape, (5, 21)),
        (PREVIEW_SIZE, PREVIEW_SIZE, (10.5, 42.5)),
        ((96, 128), (96, 128), (28.5, 84.5)),  # the size of the embedded image
        ((300, 400), COUNTS.shape, (5, 21)),
    ],
)
def test_flir_file_beside_visible_image_gives_temperatures(
    tmp_path, pair, visible_size, expected_size, expected_hot_spot
):
    inputs = [write_flir(tmp_path / "a.jpg", pair[0]), np.zeros((*visible_size, 3), np.uint8)]
    celsius = open_scene(inputs, "infrared")[0].load()
    assert celsius.shape == expected_size
    hot_pixels = np.argwhere(np.abs(celsius - CELSIUS.max()) < 0.1)
    assert hot_pixels.mean(axis=0) == pytest.approx(expected_hot_spot)


def test_temperatures_follow_exif_orientation(tmp_path):
    exif = Image.Exif()
    exif[Base.Orientation] = 6
    celsius = read_pixels(write_flir(tmp_path / "a.jpg", exif=exif))
    np.testing.assert_allclose(celsius, np.rot90(CELSIUS, -1), atol=0.1)


def test_single_flir_file_without_visible_image_is_rejected(tmp_path):
    with pytest.raises(InputError, match="no visible image"):
        open_scene(write_flir(tmp_path / "a.jpg"), "infrared")


def test_dji_file_is_rejected_only_with_radiometric_data(tmp_path):
    exif = Image.Exif()
    exif[Base.Make] = "DJI"
    with pytest.raises(InputError, match="DJI radiometric"):
        open_sources(write_jpeg(tmp_path / "a.jpg", 0xE3, [bytes(32_768)] * 20, exif=exif))
    assert open_sources(write_jpeg(tmp_path / "b.jpg", 0xE3, [bytes(100)], exif=exif))[0].colour
