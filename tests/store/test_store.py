"""Files that users stored with earlier releases still open, and give the same results."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import transfuse
from study import samples
from transfuse import store
from transfuse.base.tasks import TASKS
from transfuse.evaluation import compute_luma_uint8
from transfuse.learned_pyramid.fusion import finish_bracket, fuse_lumas
from transfuse.training.recipes import get_recipe
from transfuse.training.run import train

DATA = Path(__file__).parents[1] / "data"
FORMAT_1_WEIGHTS = DATA / "format1-weights.safetensors"


def write_with_changed_record(path, **changes):
    header = {"transfuse": json.dumps(store.read_record(FORMAT_1_WEIGHTS) | changes)}
    save_file(load_file(FORMAT_1_WEIGHTS), path, header)
    return path


@pytest.mark.parametrize(
    "version, task, crop",
    [
        (1, "exposure", np.s_[40:136, 200:328]),
        (2, "medical", np.s_[40:136, 30:158]),
        (3, "infrared", np.s_[40:136, 200:328]),
        (4, "infrared", np.s_[40:136, 200:328]),
    ],
)
def test_old_weights_reproduce_their_releases_image_at_every_pixel(version, task, crop):
    frames = [compute_luma_uint8(x)[crop] for x in samples.load_pair(task)]
    expected = cv2.imread(str(DATA / f"format{version}-fused.png"), cv2.IMREAD_GRAYSCALE)
    weights = DATA / f"format{version}-weights.safetensors"
    fused = transfuse.fuse(frames, task, align=False, weights=weights)
    assert np.abs(fused.astype(int) - expected).max() <= 1


@pytest.mark.parametrize("version, upper_bound", [(1, 1), (2, 0.79), (3, 0.79), (4, 0.9)])
def test_old_bracket_rules_keep_their_upper_bound(version, upper_bound):
    rule = store.load(DATA / f"format{version}-weights.safetensors").exposure
    white = torch.ones(1, 1)
    result = finish_bracket(rule, white, 0.3 * white, white)
    assert result.item() == pytest.approx(upper_bound, 1e-3)


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize("task", TASKS)
def test_old_weights_beat_the_mean_on_every_task(task, version):
    frames, weights = samples.load_pair(task), DATA / f"format{version}-weights.safetensors"
    results = transfuse.fuse(frames, task, weights=weights), transfuse.fuse(frames, task, "mean")
    learned, control = (transfuse.score(frames, x, ["q_abf"])["q_abf"] for x in results)
    assert learned > control


@pytest.mark.parametrize("version", [1, 2, 3])
def test_old_checkpoint_keeps_the_optimiser_state_of_every_convolution(version):
    path = DATA / f"format{version}-checkpoint.safetensors"
    moments = store.read_tensors(path, "optimiser.")
    for name, parameter in store.load(path).named_parameters():
        if ".unet." in name:
            assert moments[f"{name}.exp_avg"].shape == parameter.shape
            assert moments[f"{name}.step"] == 10


def test_format_2_checkpoint_resumes_with_the_command_that_began_it(tmp_path):
    shutil.copy(DATA / "format2-checkpoint.safetensors", tmp_path / "checkpoint.safetensors")
    changes = {"network": {"fine": 2, "coarse": 2}, "steps": 12, "size": 128}
    weights = train(get_recipe("learned-pyramid", "quick", **changes), tmp_path, checks=1)
    record = store.read_record(weights)
    assert (record["format"], record["step"], record["recipe"]["lr"]) == (store.FORMAT, 12, 3e-3)


def test_format_3_checkpoint_resumes_with_the_command_that_began_it(tmp_path):
    shutil.copy(DATA / "format3-checkpoint.safetensors", tmp_path / "checkpoint.safetensors")
    network = dict.fromkeys(["fine", "coarse", "focus_coarse", "levels", "focus_levels"], 2)
    recipe = get_recipe("learned-pyramid", "quick", network=network, steps=12)
    record = store.read_record(train(recipe, tmp_path, checks=1))
    assert record["step"] == 12 and record["recipe"]["network"]["base_octaves"] == 4


def test_format_1_switches_become_weights(tmp_path):
    switches = {"network": {"told": False, "formula": False}}
    recipe = store.read_record(FORMAT_1_WEIGHTS)["recipe"] | switches
    network = store.load(write_with_changed_record(tmp_path / "w.safetensors", recipe=recipe))
    lumas = [compute_luma_uint8(x)[:64, :64] for x in samples.load_pair("exposure")]
    X = torch.from_numpy(np.stack(lumas)) / 255
    medical, exposure = (fuse_lumas(network, X, task)[1] for task in ("medical", "exposure"))
    torch.testing.assert_close([W[:2] for W in medical], exposure)  # the task makes no difference
    torch.testing.assert_close(exposure[0], exposure[1])


def test_later_format_is_refused(tmp_path):
    with pytest.raises(transfuse.InputError, match="newer release"):
        store.load(write_with_changed_record(tmp_path / "w.safetensors", format=store.FORMAT + 1))


def test_network_first_loaded_in_inference_mode_supports_autograd(tmp_path):
    path = shutil.copy(FORMAT_1_WEIGHTS, tmp_path)
    with torch.inference_mode():
        store.load(path)
    assert not any(parameter.is_inference() for parameter in store.load(path).parameters())


@pytest.mark.parametrize("method", ["transfuse", "densefuse", "edge", "sesf", "learned-pyramid"])
def test_weights_alone_select_their_method(method, pair):
    by_file = transfuse.fuse(pair, "focus", weights=store.shipped(method))
    np.testing.assert_array_equal(by_file, transfuse.fuse(pair, "focus", method))
