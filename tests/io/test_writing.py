"""Results are written atomically, look alike in every format, and carry the right tags."""

import io
import signal
import subprocess
import sys

import imagecodecs
import nibabel
import numpy as np
import OpenImageIO as oiio
import pytest
import tifffile
from PIL import Image, ImageCms
from PIL.ExifTags import IFD, Base
from reading import read_pixels

import transfuse
from transfuse import InputError
from transfuse.io.writers import encoders
from transfuse.methods import overlay

ADOBE_RGB = imagecodecs.cms_profile("adobergb")
FULL_DISK_SCRIPT = """
import resource, numpy as np, transfuse
from pathlib import Path
from transfuse.io.writers import encoders
from transfuse.io.readers import nifti, volume

frames = list(np.random.default_rng(0).integers(0, 256, (2, 150, 200, 3), np.uint8))
fusion = transfuse.fusion_of(frames, "focus", "mean", align=False)
fusion.stack.sources[0].tags = {0x8769: {0x8827: 400}}
voxels = fusion.image.astype("f4")
grid = volume.Volume("", Path(), voxels.shape, np.eye(4), None)
writers = dict.fromkeys(
    ["png", "jpg", "tif", "webp", "bmp", "exr"], lambda path: fusion.save(path, overwrite=True)
)
writers |= dict.fromkeys(["nii", "nii.gz"], lambda path: nifti.write_nifti(path, voxels, grid))
writers["maps.tif"] = lambda path: encoders.write_pages(path, voxels.T, 0)
for suffix, write in writers.items():
    write(path := Path(f"out.{suffix}"))
    size, original_limits = path.stat().st_size, resource.getrlimit(resource.RLIMIT_FSIZE)
    path.write_bytes(b"old")
    for size_limit in (0, 100, size // 2, size - 30, size - 1):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, original_limits[1]))
        try:
            write(path)
        except transfuse.InputError as error:
            print(error)
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="limits the size of files")
def test_full_disk_gives_one_error_and_keeps_the_old_file_in_every_format(tmp_path):
    arguments = [sys.executable, "-c", FULL_DISK_SCRIPT]
    process = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert (process.returncode, process.stderr) == (0, "")
    assert process.stdout.count("cannot be written") == process.stdout.count("\n") == 9 * 5
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"] * 9


@pytest.mark.parametrize("suffix", ["jpg", "webp"])
def test_image_too_wide_for_its_format_raises_and_writes_nothing(tmp_path, suffix):
    with pytest.raises(InputError, match=f"wide.{suffix}: cannot be written"):
        encoders.write_image(tmp_path / f"wide.{suffix}", np.zeros((1, 70_000, 3), np.uint8))
    assert not list(tmp_path.iterdir())


def fuse_by_mean(frames, task="focus"):
    return transfuse.fusion_of(frames, task, "mean", align=False)


def render_as_srgb(path):
    """Return the 8-bit sRGB values that a colour-managed viewer shows for a file."""
    pixels = read_pixels(path)
    if path.suffix == ".exr":
        light = pixels.clip(0, 1)
        return 255 * np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    image = Image.fromarray(np.rint(pixels / np.iinfo(pixels.dtype).max * 255).astype(np.uint8))
    with Image.open(path) as file:
        if profile := file.info.get("icc_profile"):
            image = ImageCms.profileToProfile(
                image, io.BytesIO(profile), ImageCms.createProfile("sRGB")
            )
    return np.array(image, float)


def save_encoded(encoding, path, pixels):
    """Save sRGB `pixels` as linear EXR, Adobe RGB or sRGB, and return the path."""
    if encoding == "exr":
        unit = pixels / np.float32(255)
        light = np.where(unit < 0.04045, unit / 12.92, ((unit + 0.055) / 1.055) ** 2.4)
        light[0, 0] = 500
        oiio.ImageBuf(light).write(str(path := path.with_suffix(".exr")))
    elif encoding in ("adobe", "16-bit adobe"):
        pixels = pixels * np.uint16(257) if "16-bit" in encoding else pixels
        converted = imagecodecs.cms_transform(
            pixels, imagecodecs.cms_profile("srgb"), ADOBE_RGB, colorspace="rgb"
        )
        tifffile.imwrite(path, converted, iccprofile=ADOBE_RGB)
    else:
        tifffile.imwrite(path, pixels)
    return path


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "bmp", "exr"])
@pytest.mark.parametrize(
    "encodings",
    [
        ("srgb", "srgb"),
        ("exr", "exr"),
        ("adobe", "adobe"),
        ("srgb", "adobe"),
        ("16-bit adobe", "srgb"),
        ("srgb", "exr"),
    ],
    ids=" and ".join,
)
def test_result_looks_alike_in_every_format_and_profile(tmp_path, pair, encodings, suffix):
    files = [
        save_encoded(encoding, tmp_path / f"{k}.tif", pair[0])
        for k, encoding in enumerate(encodings)
    ]
    fuse_by_mean(files).save(out := tmp_path / f"out.{suffix}")
    assert np.abs(render_as_srgb(out) - pair[0]).mean() < (2.5 if suffix == "jpg" else 0.7)


def test_highlight_does_not_darken_a_float_image_and_exr_keeps_it(tmp_path, pair):
    frame = pair[0] / np.float32(255)
    frame[0, 0] = 500
    for suffix in ("png", "exr"):
        fuse_by_mean([frame, frame]).save(tmp_path / f"out.{suffix}")
    assert np.abs(render_as_srgb(tmp_path / "out.png") - pair[0]).mean() < 0.1
    np.testing.assert_allclose(read_pixels(tmp_path / "out.exr"), frame, atol=1e-4)


def create_camera_exif():
    exif = Image.Exif()
    exif.update({Base.Make: "Maker", Base.Copyright: "© Zoë".encode(), Base.Artist: "Private"})
    exif[IFD.Exif] = {
        Base.ISOSpeedRatings: 400, Base.ColorSpace: 0xFFFF, IFD.Interop: {1: "R03"},
        Base.BodySerialNumber: "Private", Base.CameraOwnerName: "Private",
    }  # fmt: skip
    exif[IFD.GPSInfo] = {1: "N", 2: (48.0, 51.0, 0.0)}
    return exif


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_exposure_tags_are_kept_and_location_only_on_request(tmp_path, command, pair, suffix):
    Image.fromarray(pair[0]).save(tmp_path / "a.jpg", exif=create_camera_exif())
    line = f"fuse a.jpg a.jpg --task focus --method mean --no-align --overwrite -o out.{suffix}"
    path = tmp_path / f"out.{suffix}"
    for flags, latitude in (([], None), (["--keep-location"], (48, 51, 0))):
        assert command(*line.split(), *flags)[0] == 0
        with Image.open(path) as result:
            exif, profile = result.getexif(), io.BytesIO(result.info["icc_profile"])
            assert exif.get_ifd(IFD.Exif)[Base.ISOSpeedRatings] == 400
            assert exif.get_ifd(IFD.Interop)[1] == "R03"
            assert exif.get_ifd(IFD.GPSInfo).get(2) == latitude
        green_primary = ImageCms.getOpenProfile(profile).profile.green_primary[1][:2]
        assert green_primary == pytest.approx((0.23, 0.70), abs=0.02)
        assert "© Zoë".encode() in path.read_bytes() and b"Private" not in path.read_bytes()
    assert command(*line.split(), "--no-metadata")[0] == 0
    with Image.open(path) as result:
        assert not {Base.Make, IFD.Exif, IFD.GPSInfo} & set(result.getexif())


def test_aligned_frames_carry_no_private_tags(tmp_path, pair):
    Image.fromarray(pair[0]).save(tmp_path / "a.jpg", exif=create_camera_exif())
    for path in fuse_by_mean([tmp_path / "a.jpg"] * 2).save_aligned(tmp_path / "aligned"):
        with Image.open(path) as frame:
            assert Base.Make in frame.getexif() and IFD.GPSInfo not in frame.getexif()
        assert b"Private" not in path.read_bytes()


def test_invalid_tag_is_dropped_and_the_result_is_saved(tmp_path, pair):
    fusion = fuse_by_mean(pair)
    fusion.stack.sources[0].tags = {Base.Make: "Maker", IFD.GPSInfo: {1: "N", 2: "north"}}
    fusion.save(tmp_path / "out.jpg", keep_location=True)
    with Image.open(tmp_path / "out.jpg") as result:
        assert result.getexif().get_ifd(IFD.GPSInfo) == {1: "N"}


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_print_resolution_is_kept(tmp_path, pair, suffix):
    Image.fromarray(pair[0]).save(tmp_path / f"a.{suffix}", dpi=(300, 300))
    fuse_by_mean([tmp_path / f"a.{suffix}"] * 2).save(tmp_path / f"out.{suffix}")
    with Image.open(tmp_path / f"out.{suffix}") as result:
        assert result.info["dpi"] == pytest.approx((300, 300), abs=0.1)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_profile_and_exif_are_kept_and_orientation_is_applied_once(tmp_path, pair, suffix):
    profile, exif = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(), Image.Exif()
    exif.update({0x010F: "Maker", 0x0112: 6})
    exif.get_ifd(0x8769)[0x9003] = "2020:01:02 03:04:05"
    Image.fromarray(pair[0]).convert("L").rotate(90, expand=True).save(tmp_path / "thermal.png")
    Image.fromarray(pair[1]).save(tmp_path / "visible.jpg", icc_profile=profile, exif=exif)
    fusion = transfuse.fusion_of(
        [tmp_path / "thermal.png", tmp_path / "visible.jpg"], "infrared", "mean"
    )
    fusion.save(tmp_path / f"out.{suffix}")
    with Image.open(tmp_path / f"out.{suffix}") as out:
        assert out.size == (96, 128) and out.info["icc_profile"] == profile
        assert out.getexif()[0x010F] == "Maker" and out.getexif().get(0x0112, 1) == 1
        assert out.getexif().get_ifd(0x8769)[0x9003] == "2020:01:02 03:04:05"


@pytest.mark.parametrize(
    "dtype, white", [(np.uint16, 65535), (np.uint16, 4095), (np.float32, 1), (np.int32, 10**6)]
)
def test_bit_depth_is_kept_or_scaled_to_the_format(tmp_path, pair, dtype, white):
    frames = [(x / x.max() * white).astype(dtype) for x in pair]
    fusion = transfuse.fusion_of(frames, "focus", "mean")
    for suffix in ("tif", "png", "jpg", "exr", "bmp"):
        fusion.save(tmp_path / f"out.{suffix}")
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "out.tif"), fusion.image)
    assert read_pixels(tmp_path / "out.png").dtype == np.uint16
    assert np.abs(read_pixels(tmp_path / "out.jpg") - fusion.image / white * 255).mean() < 2


def test_symbolic_link_stays_and_its_target_is_written(tmp_path, pair):
    link, target, fusion = tmp_path / "link.png", tmp_path / "target.png", fuse_by_mean(pair)
    link.symlink_to(target.name)
    with pytest.raises(InputError, match="already exists"):
        fusion.save(link)
    target.write_bytes(b"old")
    fusion.save(link, overwrite=True)
    assert link.is_symlink()
    np.testing.assert_array_equal(read_pixels(target), fusion.image)


@pytest.mark.parametrize("name", ["a.png", "hard.png", "soft.png"])
def test_source_is_never_replaced_after_a_change_of_directory(tmp_path, monkeypatch, pair, name):
    Image.fromarray(pair[0]).save(source := tmp_path / "a.png")
    (tmp_path / "hard.png").hardlink_to(source)
    (tmp_path / "soft.png").symlink_to(source)
    monkeypatch.chdir(tmp_path)
    fusion = fuse_by_mean(["a.png", pair[1]])
    monkeypatch.chdir(tmp_path.parent)
    with pytest.raises(InputError, match="one of the inputs"):
        fusion.save(tmp_path / name, overwrite=True)


@pytest.mark.parametrize(
    "inputs, flags",
    [
        ("a.png a.png", "-o taken.png"),
        ("a.png a.png", "-o f.png --save-decision taken.png"),
        ("a.png a.png", "-o f.png --save-weights taken.tif"),
        ("a.png a.png", "-o f.png --save-legend taken.png"),
        ("a.nii a.nii", "-o taken.nii"),
    ],
)
def test_output_created_during_fusion_is_not_replaced(
    tmp_path, monkeypatch, command, pair, inputs, flags
):
    Image.fromarray(pair[0][..., 0]).save(tmp_path / "a.png")
    nibabel.Nifti1Image(pair[0].astype("f4"), np.eye(4)).to_filename(tmp_path / "a.nii")
    contested_path, fuse_overlay = tmp_path / flags.split()[-1], overlay.fuse_overlay

    def fuse_after_other_process(stack):
        contested_path.write_bytes(b"other")
        return fuse_overlay(stack)

    monkeypatch.setattr(overlay, "fuse_overlay", fuse_after_other_process)
    status, _, stderr = command(*f"fuse {inputs} --task medical --method overlay {flags}".split())
    assert status == 2 and "already exists" in stderr and contested_path.read_bytes() == b"other"
    assert not list(tmp_path.glob(".partial*"))


INTERRUPTED_WRITE_SCRIPT = """
import os, sys
from transfuse.cli import main

signal_number = int(sys.argv.pop())
os.fsync = lambda descriptor: os.kill(os.getpid(), signal_number)
main()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize("signal_name, leftover_count", [("SIGTERM", 0), ("SIGKILL", 1)])
def test_killed_write_leaves_no_file_after_the_next_write(
    tmp_path, pair, signal_name, leftover_count
):
    Image.fromarray(pair[0]).save(tmp_path / "a.png")
    line = f"fuse a.png a.png --task focus --method mean -o f.png {signal.Signals[signal_name]:d}"
    arguments = [sys.executable, "-c", INTERRUPTED_WRITE_SCRIPT, *line.split()]
    assert subprocess.run(arguments, cwd=tmp_path).returncode != 0
    assert len(list(tmp_path.iterdir())) == 1 + leftover_count
    fuse_by_mean(pair).save(tmp_path / "f.png")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.png", "f.png"]
