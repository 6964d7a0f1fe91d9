"""Cropping, the flow switch, saved frames, and the registration of channels."""

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

import transfuse
from study import samples
from transfuse.pipeline import prepare

SHIFT_X, SHIFT_Y = 8, 5
BLEMISH = np.s_[60:75, 40:55]


@pytest.fixture(scope="module")
def scene():
    return samples.load_pair("focus")[0][40:260, 60:340]


@pytest.fixture
def frames(scene):
    """Two 256x192 views. The second lacks the first's top rows and left columns."""
    return [scene[:192, :256].copy(), scene[SHIFT_Y:, SHIFT_X:][:192, :256].copy()]


def compute_mean_error(image, expected):
    return np.abs(image.astype(float) - expected).mean()


@pytest.mark.parametrize("task, method", [("focus", None), ("focus", "edge"), ("exposure", "mean")])
def test_crop_keeps_the_region_that_all_frames_cover(frames, task, method):
    fusion = transfuse.fusion_of(frames, task, method, crop=True, reference=0)
    rows, columns = fusion.report.crop
    assert SHIFT_Y <= rows.start <= SHIFT_Y + 2 and SHIFT_X <= columns.start <= SHIFT_X + 2
    assert rows.stop >= 190 and columns.stop >= 254
    assert compute_mean_error(fusion.image, frames[0][rows, columns]) < 1
    assert fusion.decision().shape == fusion.image.shape[:2] and fusion.stack.present(1) is None


def test_crop_removes_a_missing_margin_but_not_a_hole(frames):
    thermal = np.ma.masked_all((192, 256), np.uint8)
    thermal[20:150, 30:200] = frames[0][20:150, 30:200, 0]
    thermal[BLEMISH] = np.ma.masked
    assert transfuse.fuse([thermal, frames[0]], "infrared", "mean", crop=True).shape == (
        130,
        170,
        3,
    )
    with pytest.raises(transfuse.InputError, match="no region"):
        transfuse.fuse([thermal, thermal[::-1, ::-1] + np.ma.masked], "infrared", "mean", crop=True)


@pytest.mark.parametrize("flags, expected", [("", None), ("--flow", True), ("--no-flow", False)])
def test_flow_flag_reaches_registration(command, tmp_path, monkeypatch, frames, flags, expected):
    received, register_frames = [], prepare.register_frames

    def record_flow(*arguments, flow):
        received.append(flow)
        return register_frames(*arguments, flow=flow)

    monkeypatch.setattr(prepare, "register_frames", record_flow)
    Image.fromarray(frames[0]).save(tmp_path / "a.png")
    assert command(*f"fuse a.png a.png --task focus --method mean -o f.png {flags}".split())[0] == 0
    assert received == [expected]


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x,
        lambda x: x[..., 0],
        lambda x: x * np.uint16(16),
        lambda x: x[..., 0] * np.int32(300),
        lambda x: x / np.float32(255),
    ],
)
def test_saved_frames_have_alpha_and_reproduce_the_result(tmp_path, frames, convert):
    fusion = transfuse.fusion_of(list(map(convert, frames)), "focus", "mean", reference=0)
    first, second = map(tifffile.imread, fusion.save_aligned(tmp_path / "aligned"))
    assert first.dtype == second.dtype == fusion.image.dtype and first[..., -1].all()
    np.testing.assert_array_equal(second[..., -1] > 0, fusion.stack.present(1))
    assert not second[:, : SHIFT_X - 1, -1].any()
    fused = transfuse.fuse(tmp_path / "aligned", "focus", "mean", align=False)
    assert compute_mean_error(fused, fusion.image) < 1e-3 * fusion.image.max()


@pytest.mark.parametrize("task", ["focus", "exposure"])
def test_erasing_in_a_saved_frame_retouches_the_result(command, tmp_path, frames, task):
    frames[1][BLEMISH] = np.indices((15, 15, 3)).sum(axis=0) % 2 * 255
    for name, frame in zip(("a.png", "b.png"), frames, strict=True):
        Image.fromarray(frame).save(tmp_path / name)
    line = f"fuse a.png b.png --task {task} --no-deghost --reference 1 --save-aligned aligned"
    assert command(*line.split(), "-o", "before.png")[0] == 0
    # An image editor rewrites the file, without our tags.
    pixels = np.array(Image.open(path := tmp_path / "aligned/02_b.tif"))
    pixels[60:85, 43:68] = 0
    Image.fromarray(pixels).save(path)
    assert command("fuse", "aligned", "--task", task, "--no-align", "-o", "after.png")[0] == 0
    before, after = (np.array(Image.open(tmp_path / f"{n}.png")) for n in ("before", "after"))
    region = np.s_[65:80, 48:63]
    assert compute_mean_error(before[region], frames[0][region]) > 30
    assert compute_mean_error(after[region], frames[0][region]) < 3
    assert compute_mean_error(after[120:], before[120:]) < 1

    status, _, stderr = command(*line.split(), "-o", "again.png")
    assert status == 2 and "already exists" in stderr
    np.testing.assert_array_equal(Image.open(path), pixels)


def test_channels_share_one_registration(tmp_path, frames):
    """The first channel is blank, so the transform must come from the others."""
    planes = np.array([[x[..., 0] * 0, x[..., 1], 255 - x[..., 2]] for x in frames]) * np.uint16(9)
    planes[1, 1] = cv2.GaussianBlur(planes[1, 1], (0, 0), 0.5)
    tifffile.imwrite(tmp_path / "stack.tif", planes, imagej=True, metadata={"axes": "ZCYX"})
    expected = np.moveaxis(planes[0], 0, 2)

    fusion = transfuse.fusion_of(tmp_path / "stack.tif", "focus", "mean", reference=0)
    unaligned = transfuse.fuse(tmp_path / "stack.tif", "focus", "mean", align=False)
    assert compute_mean_error(fusion.image, expected) < compute_mean_error(unaligned, expected) / 10
    motions = [stack.report.frames[1].motion for stack in (fusion.stack, *fusion.other_channels)]
    assert np.ptp(motions, axis=0).max() == 0
    np.testing.assert_allclose(motions[0][:2, 2], (-SHIFT_X, -SHIFT_Y), atol=0.3)
    assert len(set(fusion.save_aligned(tmp_path / "aligned"))) == 6
    cropped = transfuse.fuse(tmp_path / "stack.tif", "focus", "mean", crop=True)
    assert cropped.shape == pytest.approx((192 - SHIFT_Y, 256 - SHIFT_X, 3), abs=2)
