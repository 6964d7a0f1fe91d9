"""The default method: its laws, its options, and its agreement with the function that is taught."""

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage.metrics import peak_signal_noise_ratio as psnr

import transfuse
from study import hard_scenes, samples
from transfuse import store
from transfuse.base import parallel
from transfuse.base.tasks import TASKS
from transfuse.evaluation import compute_luma_uint8
from transfuse.image import accumulator
from transfuse.learned_pyramid import fusion
from transfuse.methods import weight_predictor


def compute_max_difference(a, b):
    return np.abs(a.astype(float) - b).max()


def load_grey_pair(task):
    return [compute_luma_uint8(x) for x in samples.load_pair(task)]


def assert_equal_to_whole_image_function(frames, task):
    network = store.load(store.shipped("learned-pyramid"))
    X = torch.from_numpy(np.stack(frames)) / 255
    expected = fusion.fuse_lumas(network, X, task)[0].numpy() * 255
    streamed = transfuse.fuse(frames, task, align=False)
    if task == "focus":  # its channels are downsampled in 8 bits, which is nearly the same
        assert psnr(expected, streamed.astype(np.float32), data_range=255) > 55
    else:
        assert compute_max_difference(streamed, expected) < 0.6


@st.composite
def generate_stacks(draw):
    """Unrelated crops of an image with a black corner, as (frames, task)."""
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    height, width = draw(st.integers(1, 90)), draw(st.integers(1, 90))
    image = samples.load_sample("exposure", "truth")
    image = image if draw(st.booleans()) else compute_luma_uint8(image)
    image = image * np.uint16(257) if draw(st.booleans()) else image
    corners = rng.integers(0, 300, (draw(st.integers(2, 6)), 2))
    frames = [image[y : y + height, x : x + width].copy() for y, x in corners]
    for frame in frames:
        frame[: height // 2, : width // 2] = 0
        frame[-1, -1] = np.iinfo(frame.dtype).max  # so that every frame has its dtype's range
    return frames, draw(st.sampled_from(list(TASKS)))


@given(generate_stacks())
def test_identical_frames_are_returned_unchanged(case):
    frames, task = case
    np.testing.assert_array_equal(transfuse.fuse([frames[0]] * len(frames), task), frames[0])


@given(generate_stacks())
def test_order_does_not_matter_except_that_the_thermal_image_is_first(case):
    frames, task = case
    fixed_count = int(task == "infrared")
    orders = frames, frames[:fixed_count] + frames[fixed_count:][::-1]
    forwards, backwards = (transfuse.fuse(order, task, align=False) for order in orders)
    assert compute_max_difference(forwards, backwards) <= (1 if forwards.dtype == np.uint8 else 8)


@given(generate_stacks())
def test_black_stays_black_and_result_is_within_the_bounds(case):
    frames, task = case
    fused = transfuse.fuse(frames, task, align=False)
    assert not fused[~np.any(frames, axis=0).reshape(*fused.shape[:2], -1).any(axis=2)].any()
    if task == "focus":  # each channel is clamped separately
        assert (fused >= np.min(frames, axis=0)).all() and (fused <= np.max(frames, axis=0)).all()
        return
    lumas = np.array([compute_luma_uint8(frame) for frame in frames], int)
    result = compute_luma_uint8(fused)
    total = lumas.sum(0) + len(frames)
    upper = {"exposure": lumas.max(0) + 1, "medical": total, "infrared": 4 * total}[task]
    assert (result >= lumas.min(0) - 1).all() and (result <= upper).all()


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("copies, max_batch_pixels", [(1, 10**6), (1, 0), (3, 0)])
def test_streaming_equals_the_whole_image_function(task, copies, max_batch_pixels, monkeypatch):
    monkeypatch.setattr(weight_predictor, "MAX_BATCH_PIXELS", max_batch_pixels)
    frames = [x[60:201, 50:177] for x in load_grey_pair(task)] * copies
    assert_equal_to_whole_image_function(frames, task)


@pytest.mark.parametrize("task", TASKS)
def test_large_images_equal_the_whole_image_function(task):
    frames = [cv2.resize(x, (1703, 1651)) for x in load_grey_pair(task)]
    assert_equal_to_whole_image_function(frames, task)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("size", [400, 1024, 1200])
def test_one_more_row_and_column_hardly_change_the_result(task, size, request):
    if (task, size) == ("medical", 400):
        reason = "see Limits in docs/learned_pyramid.md"
        request.applymarker(pytest.mark.xfail(strict=True, reason=reason))
    frames = [cv2.resize(x, (size + 1, size + 1)) for x in load_grey_pair(task)]
    smaller, larger = (
        transfuse.fuse([x[:n, :n] for x in frames], task, align=False) for n in (size, size + 1)
    )
    assert np.sqrt(np.mean((larger[:-1, :-1] - smaller.astype(float)) ** 2)) < 2


@pytest.mark.parametrize("task", TASKS)
def test_strip_size_and_cache_size_do_not_change_the_result(task, monkeypatch):
    frames = [x[60:201, 50:177] for x in samples.load_pair(task)] * 3
    expected = transfuse.fuse(frames, task, align=False)
    monkeypatch.setattr(parallel.split_into_strips, "__defaults__", (1000, 1))
    monkeypatch.setattr(accumulator, "CACHED_FRAME_COUNT", 2)
    assert compute_max_difference(transfuse.fuse(frames, task, align=False), expected) <= 1


@pytest.mark.parametrize("task", TASKS)
def test_whole_image_function_compiles_as_one_graph(task):
    network = store.build_network("learned-pyramid", {"fine": 2, "coarse": 2, "levels": 2})
    X = torch.rand(2, 1, 32, 32, generator=torch.Generator().manual_seed(0))
    compiled = torch.compile(fusion.fuse_lumas, backend="eager", fullgraph=True)
    expected = fusion.fuse_lumas(network, X, task)[0]
    torch.testing.assert_close(compiled(network, X, task)[0], expected, atol=1e-4, rtol=0)


def test_heat_runs_from_the_visible_image_to_a_stronger_figure():
    frames, figure = hard_scenes.simulate_faint_figure()
    results = [transfuse.fuse(frames, "infrared", heat=heat) for heat in (0, 0.5, 1, 2)]
    np.testing.assert_array_equal(results[0], frames[1])
    contrasts = [x[figure].mean() - x[~figure].mean() for x in results]
    assert (np.diff(contrasts) > 8).all()


def test_brightness_changes_the_luma_and_keeps_the_colour():
    frames, glow = hard_scenes.simulate_sunset()
    results = [transfuse.fuse(frames, "exposure", brightness=b) for b in (-1, 0, 1)]
    assert (np.diff([x.mean() for x in results]) > 20).all()
    assert all(x[glow, 0].mean() > x[glow, 2].mean() + 30 for x in results)


@pytest.mark.parametrize(
    "task, option",
    [
        ("infrared", {"heat": 3}),
        ("infrared", {"heat": float("nan")}),
        ("infrared", {"heat": "1"}),
        ("focus", {"heat": 2}),
        ("medical", {"brightness": 0.5}),
    ],
)
def test_option_out_of_range_or_for_another_task_is_refused(task, option, pair):
    with pytest.raises(transfuse.InputError, match=next(iter(option))):
        transfuse.fuse(pair, task, **option)


def test_false_colour_scan_keeps_its_hues_and_does_not_darken_the_anatomy():
    scan, other = samples.load_pair("medical")
    pet = samples.simulate_false_colour(other)
    fused = transfuse.fuse([scan, pet], "medical")
    assert compute_max_difference(fused, transfuse.fuse([pet, scan], "medical")) <= 1
    assert (compute_luma_uint8(fused) >= scan.astype(int) - 1).all()
    before, after = (
        cv2.cvtColor(x / np.float32(255), cv2.COLOR_RGB2HSV)[..., 0] for x in (pet, fused)
    )
    hue_errors = abs((after - before + 180) % 360 - 180)[np.ptp(pet, axis=2) > 40]  # degrees
    assert np.quantile(hue_errors, 0.99) < 3


@pytest.mark.parametrize("thermal_level", [30, 200])
def test_narrower_thermal_image_leaves_no_step_and_keeps_objects_at_its_border(thermal_level, rng):
    visible = rng.normal(100, 1, (360, 480)).round().astype(np.uint8)
    thermal = np.ma.masked_all(visible.shape, np.uint8)
    thermal[50:310, 70:410] = thermal_level
    thermal[60:80, 71:79] = 255
    fused = transfuse.fuse([thermal, visible], "infrared").astype(float)
    np.testing.assert_array_equal(fused[:, :70], visible[:, :70])
    assert abs(fused[150:260, 70:73].mean() - 100) < 10
    assert fused[62:78, 72:78].mean() > fused[110:130, 72:78].mean() + 25
