"""Grouping one directory of consecutive shots into scenes."""

from datetime import datetime, timedelta

import numpy as np
import pytest
from PIL import Image
from PIL.TiffImagePlugin import IFDRational

from transfuse.io.bursts import group_into_scenes


def write_shots(directory, seconds, stops=None, images=None):
    """Write small JPEGs with those capture times and exposures, and return their paths."""
    directory.mkdir(exist_ok=True)
    paths = [directory / f"{index}.jpg" for index in range(len(seconds))]
    for index, second in enumerate(seconds):
        exif, stop = Image.Exif(), stops[index] if stops else 0
        if second is not None:
            capture_time = datetime(2024, 5, 1, 9) + timedelta(seconds=second)
            exif.get_ifd(0x8769).update({
                0x9003: f"{capture_time:%Y:%m:%d %H:%M:%S}", 0x829A: IFDRational(2.0**stop / 100),
                0x829D: IFDRational(8), 0x8827: 100,
            })  # fmt: skip
        pixels = images[index] if images else np.full((20, 30, 3), 100 + 10 * index, np.uint8)
        Image.fromarray(pixels).save(paths[index], exif=exif)
    return paths


@pytest.mark.parametrize(
    "task, seconds, stops, lengths",
    [
        ("exposure", [0, 0, 1, 40, 41, 41, 42, 42], [0, -2, 2, -4, -2, 0, 2, 4], [3, 5]),
        ("exposure", [0, 0, 1, 2, 2, 3], [0, -2, 2, 0.7, -1.3, 2.7], [3, 3]),  # metered anew
        ("exposure", [0, 1, 2, 3, 4], [-2, 0, 2, -2, 2], [3, 2]),
        ("exposure", [0, 1, 2, 3, 4, 5], [-3, -2, -1, 0, 1, 2], [6]),
        ("exposure", [0, 12, 21, 35, 300, 310], [-2, 0, 2, 4, 1, 3], [4, 2]),  # set by hand
        ("exposure", [0, 1, 3, 24], [5, 7, 9, 11], [4]),  # the last is open for 20 seconds
        ("focus", [0, 2, 5, 7, 60, 62, 63], None, [4, 3]),
        ("focus", [0, 1, 30, 31, 70, 71, 90, 91], None, [2, 2, 2, 2]),
        ("focus", [0, 20, 40, 60, 80], None, [5]),  # a slow rail
    ],
)
def test_shots_are_split_by_time_and_exposure(tmp_path, task, seconds, stops, lengths):
    files = write_shots(tmp_path, seconds, stops)
    scenes, problems = group_into_scenes(files, task, None)
    assert [len(scene) for scene in scenes] == lengths and not problems
    assert [file for scene in scenes for file in scene] == files


def test_shots_are_sorted_by_time_and_a_single_shot_gets_a_warning(tmp_path):
    files = write_shots(tmp_path, [900, 901, 400, 0, 1], [0, 2, 0, 0, 2])
    with pytest.warns(match=r"2\.jpg \(shot alone"):
        assert group_into_scenes(files, "exposure", None) == ([files[3:], files[:2]], [])


def test_shot_without_a_time_is_named_and_the_others_are_grouped(tmp_path):
    files = write_shots(tmp_path, [0, 1, None, 60, 61], [0, 2, 0, 0, 2])
    scenes, [problem] = group_into_scenes(files, "exposure", None)
    assert scenes == [files[:2], files[3:]] and problem.startswith(str(files[2]))


@pytest.mark.parametrize(
    "task, seconds, stops, same_view, is_doubtful",
    [
        ("focus", [0, 1, 2, 3, 8, 9, 10], None, True, True),
        ("focus", [0, 1, 2, 3, 200, 201, 202], None, True, True),
        ("focus", [0, 1, 2, 3, 8, 9, 10], None, False, False),
        ("exposure", [0, 0, 1, 1, 1], [0, -1, 1, -1, 2], True, True),  # at the fastest shutter
        ("exposure", [0, 1, 2, 20, 21, 22], [-3, -2, -1, 0, 1, 2], True, True),
        ("exposure", [0, 1, 2, 20, 21, 22], [0, -2, 2, 0.3, -1.7, 2.3], True, False),
    ],
)
def test_doubtful_split_gets_a_warning(
    tmp_path, recwarn, task, seconds, stops, same_view, is_doubtful
):
    view = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
    images = [view if same_view or index < 4 else view[::-1] for index in range(len(seconds))]
    scenes, _ = group_into_scenes(write_shots(tmp_path, seconds, stops, images), task, None)
    assert len(scenes) == 2
    assert any("may be one scene" in str(warning.message) for warning in recwarn) == is_doubtful


def test_batch_with_count_groups_untagged_shots_around_a_damaged_one(tmp_path, command):
    files = write_shots(tmp_path / "day", [None] * 5)
    arguments = "batch", "day", "--task", "focus", "--method", "mean", "-o", "out"
    status, _, stderr = command(*arguments)
    assert status == 2 and "--count" in stderr
    files[0].write_bytes(b"not an image")
    status, stdout, stderr = command(*arguments, "--count", 2)
    assert (
        (status, stdout) == (1, "1 fused, 2 failed\n") and "0.jpg" in stderr and "4.jpg" in stderr
    )
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["2-3.png"]


def test_score_finds_the_scenes_that_batch_found(tmp_path, command):
    write_shots(tmp_path / "day", [0, 1, 50, 51], [0, 2, 0, 2])
    command("batch", "day", "--task", "exposure", "--method", "mean", "-o", "day/fused")
    status, stdout, _ = command(*"score day --fused day/fused --task=exposure -m en".split())
    scenes = [line.split(",")[0].strip('"') for line in stdout.splitlines()]
    assert (status, scenes) == (0, ["scene", "0-1", "2-3", "mean of 2"])
