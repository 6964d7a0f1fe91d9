"""The `fuse` command: its outputs, errors, imports and memory."""

import struct
import subprocess
import sys
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

import transfuse


@pytest.fixture
def directory(tmp_path, pair):
    for name, image in zip(
        ("a.png", "b.png", "small.png"), (*pair, pair[0][::2, ::2]), strict=True
    ):
        Image.fromarray(image).save(tmp_path / name)
    (tmp_path / "truncated.png").write_bytes((tmp_path / "a.png").read_bytes()[:3000])
    (tmp_path / "text.png").write_text("<html>")
    (tmp_path / "link.png").symlink_to("a.png")
    (tmp_path / "empty").mkdir()
    header = b"IHDR" + struct.pack(">IIBBBBB", 20_000, 20_000, 8, 0, 0, 0, 0)
    huge = b"\x89PNG\r\n\x1a\n\0\0\0\r" + header + struct.pack(">I", zlib.crc32(header))
    (tmp_path / "huge.png").write_bytes(huge + b"\0\0\0\0IDAT")
    return tmp_path


def test_fuse_writes_what_the_api_returns(command, directory, pair):
    maps = ["--save-decision", "d.png", "--save-weights", "w.tif"]
    assert command("fuse", "a.png", "b.png", "--task", "focus", "-o", "f.PNG", *maps) == (0, "", "")
    fusion = transfuse.fusion_of(pair, "focus")
    np.testing.assert_array_equal(Image.open(directory / "f.PNG"), fusion.image)
    np.testing.assert_array_equal(Image.open(directory / "d.png"), fusion.decision() * 255)
    with tifffile.TiffFile(directory / "w.tif") as weights:
        np.testing.assert_array_equal(
            [p.asarray() for p in weights.pages], [fusion.weight(k) for k in (0, 1)]
        )
    flags = ["--task", "infrared", "--resize", "--overwrite", "-o", "f.PNG"]
    assert command("fuse", "small.png", "b.png", *flags)[0] == 0
    assert Image.open(directory / "f.PNG").size == (128, 96)


@pytest.mark.parametrize(
    "line, cause",
    [
        ("a.png small.png", "a.png is 128x96, but small.png is 64x48"),
        ("a.png small.png --task infrared", "--resize"),
        ("a.png small.png --resize", "not for focus"),
        ("a.png", "at least two images, and got only a.png"),
        ("a.png missing.png", "missing.png: No such file"),
        ("a.png truncated.png", "truncated.png: truncated"),
        ("a.png text.png", "text.png: cannot be read"),
        ("a.png huge.png", "250 megapixels"),
        ("empty", "empty: no images"),
        ("a.png " * 2001, "at most 2000 frames"),
        ("a.png b.png --task hdr", "unknown task 'hdr'"),
        ("a.png b.png --method best", "unknown method 'best'"),
        ("a.png b.png --method edge --task medical", "is for focus"),
        ("a.png b.png --method mean --stretch", "no option 'stretch'"),
        ("a.png b.png --method edge --radius 0", "radius"),
        ("a.png b.png --method edge --device cuda:99", "cuda:99"),
        ("a.png b.png --weights a.png", "not a safetensors file"),
        ("a.png b.png --value-ranges 10-40", "expected LOW:HIGH"),
        ("a.png b.png --value-ranges 10:hot", "hot"),
        ("a.png b.png --value-ranges 40:10", "low must be below high"),
        ("a.png b.png --value-ranges 0:9 --task medical", "each of the 2 sources"),
        ("a.png b.png --flow --no-align", "flow needs alignment"),
        ("a.png b.png --keep-location --no-metadata", "conflicts"),
        ("a.png b.png --method mean --save-aligned .", "choose an empty directory"),
        ("a.png b.png --method mean --save-aligned a.png --overwrite", "cannot be written"),
        ("a.png b.png --task infrared --points text.png -o text.png --overwrite", "the inputs"),
        ("a.png b.png --colour", "--colour"),
        ("a.png b.png -o nowhere/f.png", "nowhere/f.png: cannot be written"),
        ("a.png b.png -o f.doc", "must end in"),
        ("a.png b.png -o empty", "is a directory"),
        ("a.png b.png -o small.png", "already exists"),
        ("a.png b.png -o link.png --overwrite", "one of the inputs"),
        ("a.png b.png --save-decision b.png --overwrite", "one of the inputs"),
        ("a.png b.png --save-decision f.png", "different names"),
    ],
    ids=lambda value: value[:40],
)
def test_fuse_invalid_arguments_print_one_error_and_write_no_output(
    command, directory, line, cause
):
    before = {path: path.read_bytes() for path in directory.iterdir() if path.is_file()}
    status, stdout, stderr = command("fuse", "--task", "focus", "-o", "f.png", *line.split())
    assert status != 0 and not stdout and stderr.count("\n") == 1 and cause in stderr
    assert {path: path.read_bytes() for path in directory.iterdir() if path.is_file()} == before


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        cv2.error("(-4:Insufficient memory) Failed to allocate 900000000 bytes"),
        RuntimeError("DefaultCPUAllocator: can't allocate memory"),
    ],
)
def test_fuse_reports_a_failed_allocation_in_one_line(command, directory, monkeypatch, error):
    def fail(stack):
        raise error

    monkeypatch.setattr("transfuse.methods.baselines.fuse_mean", fail)
    status, _, stderr = command(*"fuse a.png b.png --task focus --method mean -o f.png".split())
    assert (status, stderr) == (1, "transfuse: not enough memory for images of this size\n")


def test_help_and_usage_errors_do_not_import_numpy():
    for line in (["--help"], ["fuse", "a", "b", "-o", "c", "--task", "hdr"]):
        arguments = [sys.executable, "-X", "importtime", "-m", "transfuse", *line]
        imports = subprocess.run(arguments, capture_output=True, text=True).stderr
        assert "click" in imports and "numpy" not in imports


def test_fusing_jpegs_imports_no_library_for_other_formats(tmp_path, pair):
    Image.fromarray(pair[0]).save(tmp_path / "a.jpg")
    line = "-X importtime -m transfuse fuse a.jpg a.jpg --task exposure --method mean -o f.jpg"
    process = subprocess.run([sys.executable, *line.split()], cwd=tmp_path, capture_output=True)
    assert process.returncode == 0 and b"OpenImageIO" in process.stderr
    assert not [n for n in (b"tifffile", b"pydicom", b"nibabel", b"OpenEXR") if n in process.stderr]


@pytest.mark.parametrize("task", ["focus", "exposure"])
def test_memory_does_not_grow_with_the_frame_count(tmp_path, rng, task, peak_megabytes):
    Image.fromarray(rng.integers(0, 256, (500, 600, 3), np.uint8)).save(tmp_path / "a.tif")
    code = f"import transfuse; transfuse.fuse([{str(tmp_path / 'a.tif')!r}] * %d, {task!r})"
    assert peak_megabytes(code % 70) < peak_megabytes(code % 10) + 30  # the frames alone are 54 MB
