"""Common raster formats and arrays, and formats that are recognised but not supported."""

import csv
from pathlib import Path

import numpy as np
import OpenEXR
import pytest
from PIL import Image, ImageOps
from reading import read_pixels

from transfuse import InputError
from transfuse.base.errors import InputWarning
from transfuse.io.sources import open_sources

INPUTS = Path(__file__).parents[1] / "data" / "inputs"
EXPECTED = list(csv.DictReader((INPUTS / "expected.csv").read_text("utf-8").splitlines()))


@pytest.mark.parametrize("row", EXPECTED, ids=lambda row: ascii(row["file"]))
def test_stored_inputs_match_expected_pixels(row):
    if row["result"] == "refuse":
        with pytest.raises(InputError, match=row["file"]):
            read_pixels(INPUTS / row["file"])
        return
    pixels = read_pixels(INPUTS / row["file"])
    pixels = pixels / np.iinfo(pixels.dtype).max if pixels.dtype.kind == "u" else pixels
    assert "x".join(map(str, pixels.shape)) == row["result"]
    np.testing.assert_allclose(
        pixels, np.load(INPUTS / "expected.npz")[row["file"]], atol=float(row["tolerance"])
    )


@pytest.mark.parametrize("suffix", ["png", "tif", "webp", "JPG"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(tmp_path, pair, suffix, orientation):
    image, path = Image.fromarray(pair[0]), tmp_path / f"a.{suffix}"
    image.getexif()[0x0112] = orientation
    image.save(
        path, exif=image.getexif(), lossless=True, **{"JPG": {"quality": 98}}.get(suffix, {})
    )
    assert np.abs(read_pixels(path) - np.array(ImageOps.exif_transpose(image), float)).mean() < 2


@pytest.mark.parametrize(
    "mode, suffix",
    [
        ("RGBA", "png"),
        ("RGBA", "webp"),
        ("RGBA", "tif"),
        ("LA", "png"),
        ("LA", "tif"),
        ("CMYK", "tif"),
    ],
)
def test_alpha_and_cmyk_decode_to_grey_or_rgb(tmp_path, pair, mode, suffix):
    image = Image.fromarray(pair[0]).convert(mode)
    if "A" in mode:
        image.putalpha(100)
    image.save(tmp_path / f"a.{suffix}", lossless=True)
    expected = image.convert("L" if mode == "LA" else "RGB")
    np.testing.assert_allclose(read_pixels(tmp_path / f"a.{suffix}"), expected, atol=1)


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp", "bmp", "gif"])
def test_truncated_file_is_rejected(tmp_path, pair, suffix):
    path = tmp_path / f"cut.{suffix}"
    Image.fromarray(pair[0]).save(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(InputError, match="cut"):
        read_pixels(path)


def test_malformed_iptc_caption_is_ignored(tmp_path, pair):
    Image.fromarray(pair[0]).save(tmp_path / "a.jpg")
    clean = (tmp_path / "a.jpg").read_bytes()
    iptc = b"Photoshop 3.0\x008BIM\x04\x04\0\0\0\0\0\x08\x1c\x02\x78\x7f\xffabc"
    segment = b"\xff\xed" + (len(iptc) + 2).to_bytes(2) + iptc
    (tmp_path / "b.jpg").write_bytes(clean[:2] + segment + clean[2:])
    np.testing.assert_array_equal(read_pixels(tmp_path / "b.jpg"), read_pixels(tmp_path / "a.jpg"))


@pytest.mark.parametrize("suffix", ["png", "tif", "webp", "avif", "gif", "array"])
def test_transparent_pixels_are_missing(tmp_path, pair, suffix):
    rgba = np.dstack([pair[0], np.full(pair[0].shape[:2], 255, np.uint8)])
    rgba[:, :16] = 0
    if suffix != "array":
        Image.fromarray(rgba).save(tmp_path / f"a.{suffix}", lossless=True, quality=100)
    (source,) = open_sources(rgba if suffix == "array" else tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(source.present(), rgba[..., 3] > 0)
    assert open_sources(pair[0])[0].present() is None


def test_masked_or_transparent_array_pixels_are_missing():
    rgba = np.ma.masked_array(np.full((1, 3, 4), 255, np.uint8))
    rgba[0, 0], rgba[0, 1, 3] = np.ma.masked, 0
    assert open_sources(rgba)[0].present().tolist() == [[False, False, True]]


def write_exr(path, values, header=None):
    """Write one constant channel for each name and value in `values`."""
    channels = {name: np.full((4, 6), value, "f4") for name, value in values.items()}
    OpenEXR.File(header or {}, channels).write(str(path))
    return path


@pytest.mark.parametrize(
    "values, expected",
    [
        ({"Y": 0.25, "A": 0.5, "Z": 50}, 0.5),
        ({"temperature": 30}, 30),
        ({"R": 1, "G": 2, "B": 3, "Z": 50, "N.X": 7, "N.Y": 8}, (1, 2, 3)),
        (
            {"View.AO.R": 9, "View.AO.G": 9, "View.AO.B": 9, "View.AO.A": 0.1}
            | {"View.Combined.R": 1, "View.Combined.G": 2, "View.Combined.B": 3},
            (1, 2, 3),
        ),
    ],
)
def test_exr_channels_are_selected_by_name(tmp_path, values, expected):
    assert read_pixels(write_exr(tmp_path / "a.exr", values))[0, 0] == pytest.approx(expected)


@pytest.mark.parametrize("names", ["X Y Z", "left.R left.G left.B right.R right.G right.B"])
def test_ambiguous_exr_error_lists_the_channels(tmp_path, names):
    with pytest.raises(InputError, match=f"EXR channels .*{names[-1]}"):
        open_sources(write_exr(tmp_path / "a.exr", dict.fromkeys(names.split(), 1)))


def test_exr_chromaticities_are_converted_without_clipping(tmp_path):
    header = {"chromaticities": (0.713, 0.293, 0.165, 0.830, 0.128, 0.044, 0.32168, 0.33767)}
    pixels = read_pixels(write_exr(tmp_path / "a.exr", {"R": 10, "G": 0, "B": 0}, header))
    assert pixels[0, 0] == pytest.approx((17.05, -1.30, -0.24), abs=0.02)  # ACEScg red in sRGB


@pytest.mark.parametrize("suffix", ["png", "webp"])
def test_animation_warns_that_only_its_first_frame_is_used(tmp_path, pair, suffix):
    first, second = map(Image.fromarray, pair)
    first.save(tmp_path / f"a.{suffix}", save_all=True, append_images=[second])
    with pytest.warns(InputWarning, match="first frame"):
        assert len(open_sources(tmp_path)) == 1


@pytest.mark.parametrize(
    "name, header, cause",
    [
        ("a.mp4", b"\0\0\0\x18ftypisom\0\0\2\0isommp41", "is a video"),
        ("a.jpg", b"\0\0\0\x14ftypqt  \0\0\0\0qt  ", "is a video"),
        ("a", b"RIFF\0\0\0\0AVI LIST", "is a video"),
        ("a.MKV", b"\x1a\x45\xdf\xa3", "is a video"),
        ("a.fits", b"SIMPLE  =                    T", "FITS is not supported"),
    ],
)
def test_unsupported_format_error_names_the_format(tmp_path, name, header, cause):
    (tmp_path / name).write_bytes(header)
    with pytest.raises(InputError, match=cause):
        open_sources(tmp_path / name)
