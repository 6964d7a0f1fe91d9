"""Camera RAW files."""

import sys

import numpy as np
import pytest
import tifffile
from reading import read_pixels

import transfuse
from transfuse import InputError


def write_dng(path, light, neutral=(1, 1, 1), orientation=1):
    """A grey scene's mosaic, behind a thumbnail, from a sensor that sees sRGB."""
    to_camera = [3241, -1537, -499, -969, 1876, 42, 56, -204, 1057]
    tags = [
        (50706, "B", 4, (1, 4, 0, 0)),
        (50708, "s", 0, "Test"),
        (274, "H", 1, orientation),
        (50721, "2i", 9, [n for value in to_camera for n in (value, 1000)]),
        (50728, "2I", 3, [n for value in neutral for n in (round(value * 100), 100)]),
    ]
    sensor = [(33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2)), (50717, "H", 1, 4095)]
    with tifffile.TiffWriter(path) as file:
        thumbnail = np.zeros((8, 8, 3), np.uint8)
        file.write(thumbnail, subfiletype=1, subifds=1, extratags=tags, metadata=None)
        mosaic = np.full((64, 96), round(light * 4095), np.uint16)
        file.write(mosaic, photometric="cfa", extratags=sensor, metadata=None)
    return path


@pytest.mark.parametrize("suffix", ["DNG", "tif"])
def test_raw_frames_keep_relative_exposure_and_share_white_balance(tmp_path, suffix):
    files = [
        write_dng(tmp_path / f"a.{suffix}", 0.05),
        write_dng(tmp_path / f"b.{suffix}", 0.2, neutral=(0.5, 1, 0.7)),
        write_dng(tmp_path / f"c.{suffix}", 0.8),
    ]
    frames = read_pixels(files)
    assert frames.shape == (3, 64, 96, 3) and frames.dtype == np.uint16
    srgb = 1.055 * np.array([0.05, 0.2, 0.8]) ** (1 / 2.4) - 0.055
    np.testing.assert_allclose(frames[:, 32, 48] / 65535, np.tile(srgb, (3, 1)).T, atol=0.01)


def test_raw_applies_orientation_without_brightening(tmp_path):
    path = write_dng(tmp_path / "a.dng", 0.02, orientation=6)
    transfuse.fusion_of([path, path], "focus", "mean", align=False).save(tmp_path / "out.jpg")
    result = read_pixels(tmp_path / "out.jpg")
    assert result.shape == (96, 64, 3) and result.mean() == pytest.approx(39, abs=2)


def test_missing_extra_error_gives_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "rawpy", None)
    with pytest.raises(InputError, match=r'a.dng: needs rawpy; .* pip install "\.\[camera\]"$'):
        read_pixels(write_dng(tmp_path / "a.dng", 0.1))
