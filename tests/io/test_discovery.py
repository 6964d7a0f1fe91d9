"""Which files of a directory become frames."""

import pytest
from PIL import Image
from reading import read_pixels

import transfuse
from transfuse.base.errors import InputWarning
from transfuse.io.sources import open_sources


def test_directory_is_a_stack_in_natural_order(tmp_path):
    for number in (10, 2, 1):
        Image.new("L", (4, 4), number).save(tmp_path / f"f{number}.PNG")
    for clutter in ("._f1.PNG", "Thumbs.db", "notes.txt"):
        (tmp_path / clutter).write_text("not an image")
    assert read_pixels(tmp_path)[:, 0, 0].tolist() == [1, 2, 10]


def test_skipped_files_are_named_in_a_warning(tmp_path):
    for name in ("1.jpg", "2.jpg"):
        Image.new("L", (4, 4)).save(tmp_path / name)
    for name in ("1.CR2", "3.czi", "1.xmp"):
        (tmp_path / name).write_text("not read")
    with pytest.warns(InputWarning) as messages:
        assert len(open_sources(tmp_path)) == 2
    text = " ".join(str(warning.message) for warning in messages)
    assert "1.CR2" in text and "3.czi" in text and "xmp" not in text


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp", "bmp", "exr"])
def test_earlier_results_are_not_frames(tmp_path, command, pair, suffix):
    (tmp_path / "s").mkdir()
    for k, frame in enumerate(pair):
        Image.fromarray(frame).save(tmp_path / f"s/{k}.png")
    arguments = (
        f"fuse s --task focus --method mean --no-align --no-metadata --overwrite -o s/f.{suffix}"
    )
    command(*arguments.split(), "--save-decision", "s/depth.png", "--save-weights", "s/w.tif")
    first = (tmp_path / f"s/f.{suffix}").read_bytes()
    messages = f"transfuse: s: left out depth.png, f.{suffix}, w.tif (made by transfuse)\n"
    assert command(*arguments.split()) == (0, "", messages)
    assert (tmp_path / f"s/f.{suffix}").read_bytes() == first


def test_directory_of_only_results_is_a_stack(tmp_path, pair):
    for name in ("slab1.png", "slab2.png"):
        transfuse.fusion_of(pair, "focus", "mean", align=False).save(tmp_path / name)
    assert len(open_sources(tmp_path)) == 2


def test_video_in_a_directory_is_reported_as_video(tmp_path):
    Image.new("L", (4, 4)).save(tmp_path / "a.jpg")
    (tmp_path / "a.MOV").write_bytes(b"\0\0\0\x14ftypqt  ")
    with pytest.warns(InputWarning, match=r"a.MOV \(video"):
        assert len(open_sources(tmp_path)) == 1
