"""HEIC and AVIF files, and the CICP colour tags that they fraction with PNG."""

import imagecodecs
import numpy as np
import pillow_heif
import pytest
from PIL import Image, PngImagePlugin
from PIL.ExifTags import IFD, Base
from reading import read_pixels

from transfuse import InputError
from transfuse.io import profiles
from transfuse.io.exif import compute_exposure, get_capture_time
from transfuse.io.sources import open_sources


@pytest.mark.parametrize("name", ["a.HEIC", "a.avif", "renamed.jpg"])
def test_heif_gives_orientation_time_and_exposure(tmp_path, pair, name):
    exif = Image.Exif()
    exif[Base.Orientation] = 6
    exif[IFD.Exif] = {
        Base.DateTimeOriginal: "1970:01:02 00:00:05", Base.SubsecTimeOriginal: "25",
        Base.ExposureTime: 0.01, Base.ISOSpeedRatings: 400, Base.FNumber: 2.0,
    }  # fmt: skip
    image = Image.fromarray(pair[0])
    image.info["exif"] = exif.tobytes()
    if name == "a.avif":
        image.save(tmp_path / name, quality=95, exif=exif)
    else:
        pillow_heif.encode(
            "RGB", image.size, image.tobytes(), tmp_path / name, quality=95, exif=exif.tobytes()
        )
    assert np.abs(read_pixels(tmp_path) - np.rot90(pair[0], -1).astype(float)).mean() < 3
    (source,) = open_sources(tmp_path)
    assert (get_capture_time(source.tags), compute_exposure(source.tags)) == pytest.approx(
        (86_405.25, 1)
    )
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-3000])
    with pytest.raises(InputError, match=name):
        read_pixels(tmp_path)


def test_10_bit_heic_keeps_depth_and_primaries(tmp_path, pair):
    deep = pair[0] * np.uint16(257)
    wide = {"color_primaries": 12, "transfer_characteristics": 13, "matrix_coefficients": 6}
    pillow_heif.encode("RGB;16", (128, 96), deep.tobytes(), tmp_path / "a.heic", quality=95, **wide)
    (source,) = open_sources(tmp_path)
    assert source.profile and np.abs(source.load() / 257 - pair[0]).mean() < 3


def write_uniform_image(path, rgb, primaries, transfer):
    """Write the signal `rgb`, on 0..1, with CICP tags: at 10 bits, or at 8 for PNG."""
    signal = np.full((16, 16, 3), rgb, float)
    if path.suffix == ".avif":
        stored = np.rint(signal * 1023).astype(np.uint16)
        tags = {"primaries": primaries, "transfer": transfer}
        path.write_bytes(imagecodecs.avif_encode(stored, 100, bitspersample=10, speed=10, **tags))
    elif path.suffix == ".heic":
        stored = np.rint(signal * 65535).astype(np.uint16)
        tags = {"color_primaries": primaries, "transfer_characteristics": transfer}
        pillow_heif.encode(
            "RGB;16", (16, 16), stored.tobytes(), path, quality=100, matrix_coefficients=6, **tags
        )
    else:
        chunks = PngImagePlugin.PngInfo()
        chunks.add(b"cICP", bytes([primaries, transfer, 0, 1]))
        Image.fromarray(np.rint(signal * 255).astype(np.uint8)).save(path, pnginfo=chunks)
    return path


@pytest.mark.parametrize("suffix", ["heic", "avif", "png"])
@pytest.mark.parametrize(
    "transfer, signal, expected",  # reference white from BT.2408, and 1000 cd/m²
    [(16, 0.5806, 1), (16, 0.7518, 1000 / 203), (18, 0.75, 1), (18, 1, 1000 / 203)],
)
def test_hdr_becomes_linear_light_with_reference_white_at_one(
    tmp_path, suffix, transfer, signal, expected
):
    (source,) = open_sources(write_uniform_image(tmp_path / f"a.{suffix}", signal, 9, transfer))
    assert source.linear and source.load() == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("suffix", ["heic", "avif", "png"])
def test_bt2020_primaries_are_converted_as_tagged(tmp_path, suffix):
    light = np.array([0.5, 0.2, 0.1])
    bt2020_to_srgb = [
        [1.6605, -0.5876, -0.0728],
        [-0.1246, 1.1329, -0.0083],
        [-0.0182, -0.1006, 1.1187],
    ]
    signal = profiles.convert_linear_to_srgb(light)
    (source,) = open_sources(write_uniform_image(tmp_path / f"a.{suffix}", signal, 9, 13))
    srgb = profiles.convert_profile(source.load(), source.profile, None)
    expected = profiles.convert_linear_to_srgb(bt2020_to_srgb @ light)
    assert srgb[8, 8] / np.iinfo(srgb.dtype).max == pytest.approx(expected, abs=0.01)


def test_unsupported_transfer_error_names_the_code(tmp_path):
    with pytest.raises(InputError, match="transfer 17"):
        open_sources(write_uniform_image(tmp_path / "a.avif", 0.5, 1, 17))


@pytest.mark.parametrize("bit_depth", [10, 12])
@pytest.mark.parametrize("channels", [(), (3,), (4,)])
def test_avif_keeps_high_bit_depth(tmp_path, rng, bit_depth, channels):
    stored = rng.integers(1, 2**bit_depth, (16, 24, *channels), np.uint16)
    path = tmp_path / "a.avif"
    path.write_bytes(imagecodecs.avif_encode(stored, 100, bitspersample=bit_depth, speed=10))
    expected = (stored[..., :3] if channels else stored) / (2**bit_depth - 1)
    np.testing.assert_allclose(read_pixels(path) / 65535, expected, atol=2e-5)
