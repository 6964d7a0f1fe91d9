"""The `batch` command: pairing, skipping, failed scenes, and protection of the sources."""

import io
import shutil

import nibabel
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from transfuse.methods import baselines

BATCH = ("batch", "scenes", "--task", "focus", "--method", "mean", "--no-align")


@pytest.fixture
def scenes(tmp_path, pair):
    """A directory of three scenes, 1 to 3, each with frames 1.png and 2.png."""
    for scene in (1, 2, 3):
        (tmp_path / f"scenes/{scene}").mkdir(parents=True)
        for number, frame in enumerate(pair, 1):
            Image.fromarray(frame // scene).save(tmp_path / f"scenes/{scene}/{number}.png")
    return tmp_path / "scenes"


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_directories_are_paired_by_name_and_bad_pairs_are_reported(command, tmp_path, scenes):
    a, b = ((scenes / "1" / name).read_bytes() for name in ("1.png", "2.png"))
    contents = {
        "ir/1.png": a, "vis/1.tif": b, "ir/=sum.png": a, "vis/=sum.png": a,
        "ir/0.png": a[:3000], "vis/0.png": b, "ir/alone.png": a, "vis/other.png": b,
        "ir/twin.png": a, "ir/twin.jpg": a, "vis/twin.png": b,
    }  # fmt: skip
    for name, content in contents.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    assert "transfuse batch" in command("fuse", "ir", "vis", "--task", "focus", "-o", "f.png")[2]
    status, stdout, stderr = command("batch", "ir", "vis", "--task", "infrared", "-o", "out")
    assert (status, stdout) == (1, "2 fused, 4 failed\n")
    assert all(name in stderr for name in ("0.png", "alone.png", "other.png", "twin.jpg"))
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["1.png", "=sum.png"]

    status, stdout, stderr = command(*"score ir vis --fused out -m q_abf -m psnr".split())
    table = pd.read_csv(io.StringIO(stdout), index_col="scene")
    assert status == 1 and "psnr is undefined" in stderr
    assert list(table.index) == ["1", "'=sum", "mean of 2"]
    assert table["q_abf"].iloc[2] == pytest.approx(table["q_abf"].iloc[:2].mean())
    assert np.isnan(table["psnr"].iloc[2])


def test_each_subdirectory_is_a_scene_for_batch_and_score(command, scenes):
    assert command(*BATCH, "-o", "out") == (0, "3 fused, 0 failed\n", "")
    assert command("score", "scenes", "--fused", "out", "-m", "en")[1].count("\n") == 5


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp", "bmp", "exr"])
def test_second_run_skips_up_to_date_results(command, scenes, suffix):
    arguments = *BATCH, "--format", suffix, "-o", "scenes/fused"
    assert command(*arguments)[:2] == (0, "3 fused, 0 failed\n")
    (scenes / f"fused/2.{suffix}").unlink()
    (scenes / "1/1.png").touch()
    assert command(*arguments)[:2] == (0, "1 fused, 0 failed, 2 skipped as finished\n")
    assert command(*arguments, "--overwrite")[:2] == (0, "3 fused, 0 failed\n")


def test_second_run_skips_an_up_to_date_volume(command, tmp_path, rng):
    for name in ("pet", "ct"):
        (tmp_path / name).mkdir()
        volume = nibabel.Nifti1Image(rng.random((12, 12, 2), "f4"), np.eye(4))
        volume.to_filename(tmp_path / name / "1.nii")
    arguments = "batch pet ct --task medical --method mean --format nii.gz -o out".split()
    assert command(*arguments)[:2] == (0, "1 fused, 0 failed\n")
    assert command(*arguments)[:2] == (0, "0 fused, 0 failed, 1 skipped as finished\n")


@pytest.mark.parametrize(
    "flags", ["--no-metadata", "--keep-location", "--method max", "--value-ranges 0:99", "--align"]
)
def test_result_of_other_options_is_reported_and_kept(command, tmp_path, scenes, flags):
    command(*BATCH, "-o", "out")
    results = read_files(tmp_path / "out")
    status, stdout, stderr = command(*BATCH, "-o", "out", *flags.split())
    assert (status, stdout) == (1, "0 fused, 3 failed\n") and stderr.count("--overwrite") == 3
    assert read_files(tmp_path / "out") == results


def test_result_of_other_sources_is_reported(command, scenes):
    command(*BATCH, "-o", "out")
    shutil.copy2(scenes / "1/1.png", scenes / "2/1.png")
    shutil.copy2(scenes / "1/1.png", scenes / "3/3.png")
    assert command(*BATCH, "-o", "out")[:2] == (1, "0 fused, 2 failed, 1 skipped as finished\n")


@pytest.mark.parametrize("output", ["scenes", "scenes/3", "link_to_scene", "links_to_frames"])
def test_overwrite_never_replaces_the_frames_of_any_scene(command, tmp_path, scenes, output):
    (tmp_path / "link_to_scene").symlink_to(scenes / "3")
    (tmp_path / "links_to_frames").mkdir()
    (tmp_path / "links_to_frames/1.png").symlink_to(scenes / "3/1.png")
    frames = read_files(scenes)
    status, _, stderr = command(*BATCH, "-o", output, "--overwrite")
    assert status != 0 and "inputs" in stderr and read_files(scenes) == frames


@pytest.mark.parametrize(
    "error, message",
    [(MemoryError(), "not enough memory"), (ValueError("two\nlines"), "ValueError: two lines")],
)
def test_failed_scene_prints_one_line_and_the_batch_continues(
    command, scenes, monkeypatch, error, message
):
    fuse_mean = baselines.fuse_mean

    def fail_on_second_scene(stack):
        if stack.sources[0].path.parent.name == "2":
            raise error
        return fuse_mean(stack)

    monkeypatch.setattr(baselines, "fuse_mean", fail_on_second_scene)
    status, stdout, stderr = command(*BATCH, "-o", "out")
    assert (status, stdout) == (1, "2 fused, 1 failed\n")
    assert stderr.startswith(f"transfuse: 2: {message}") and stderr.count("\n") == 1
