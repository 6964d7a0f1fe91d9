"""`create_model`: agreement with `fuse`, batching, gradients, the meta device and export."""

import numpy as np
import pytest
import torch
from skimage.metrics import peak_signal_noise_ratio as psnr

import transfuse
from study import samples
from transfuse import store
from transfuse.core import decision
from transfuse.core.colour import compute_luma, restore_colour
from transfuse.methods import METHODS
from transfuse.methods.modules import TENSOR_METHODS

parametrize_methods = pytest.mark.parametrize("method", TENSOR_METHODS)
parametrize_methods_and_tasks = pytest.mark.parametrize(
    "method, task", [(method, task) for method in TENSOR_METHODS for task in METHODS[method].tasks]
)


def generate_images(*shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.rand(shape, generator=generator) for shape in shapes]


def assert_model_matches_fuse(method, task, frames):
    images = [torch.from_numpy(np.atleast_3d(x)).permute(2, 0, 1)[None] / 255 for x in frames]
    with torch.no_grad():
        actual = transfuse.create_model(method, task)(*images)[0].permute(1, 2, 0).numpy()
    expected = np.atleast_3d(transfuse.fuse(frames, task, method, align=False)) / np.float32(255)
    assert psnr(expected, actual, data_range=1) > 45


@parametrize_methods_and_tasks
def test_model_matches_fuse_within_45_db(method, task):
    frames = [x[60:191, 70:220] for x in samples.load_pair(task)]
    assert_model_matches_fuse(method, task, frames)


@parametrize_methods
def test_model_matches_fuse_on_three_frames(method, pair):
    assert_model_matches_fuse(method, "focus", [*pair, pair[0] // 2 + pair[1] // 2])


@pytest.mark.parametrize("method", ["learned-pyramid", "transfuse"])
def test_model_matches_fuse_on_false_colour_scan(method):
    scan, other = (x[40:168, 30:158] for x in samples.load_pair("medical"))
    assert_model_matches_fuse(method, "medical", [scan, samples.simulate_false_colour(other)])


@pytest.mark.parametrize("thresholds", [(0,), (0, 0)], ids=["step 2", "step 3"])
def test_edge_model_matches_fuse_when_subsampling(thresholds, monkeypatch):
    monkeypatch.setattr(decision, "SUBSAMPLING_THRESHOLDS", thresholds)
    assert_model_matches_fuse("edge", "focus", [x[:301, :350] for x in samples.load_pair("focus")])


@parametrize_methods
@pytest.mark.parametrize("size", [(1, 1), (2, 9), (37, 50)])
def test_batched_result_equals_per_image_results(method, size):
    model = transfuse.create_model(method, "focus")
    grey, colour = generate_images((2, 1, *size), (2, 3, *size))
    with torch.no_grad():
        fused = model(grey, colour)
        assert fused.shape == colour.shape and fused.min() >= 0 and fused.max() <= 1
        torch.testing.assert_close(model(grey[1:], colour[1:]), fused[1:], atol=1e-4, rtol=0)
        assert model(grey, grey).shape == grey.shape


@parametrize_methods_and_tasks
def test_gradients_are_finite_and_reach_inputs_and_network(method, task):
    model = transfuse.create_model(method, task)
    images = generate_images((1, 3, 40, 48), (1, 3, 40, 48))
    images[0][..., :20, :], images[1][..., 20:, :] = 0, 1  # constant, saturated and colourless
    images[0][..., :8], images[1][..., :8] = 0, 0
    model(*(image.requires_grad_() for image in images)).square().sum().backward()
    assert all(image.grad.isfinite().all() and image.grad.any() for image in images)
    gradients = [p.grad for p in model.parameters() if p.grad is not None]
    assert all(gradient.isfinite().all() for gradient in gradients)
    assert any(gradient.any() for gradient in gradients) == (method != "edge")


@parametrize_methods_and_tasks
def test_model_runs_on_meta_device(method, task):
    model = transfuse.create_model(method, task).to("meta")
    fused = model(*(torch.empty(2, channels, 45, 70, device="meta") for channels in (1, 3)))
    assert fused.is_meta and fused.shape == (2, 3, 45, 70)


@parametrize_methods
def test_exported_program_matches_model_on_other_inputs(method):
    model = transfuse.create_model(method, "focus")
    images = generate_images(*[(2, 3, 24, 31)] * 4)
    exported = torch.export.export(model, tuple(images[:2])).module()
    torch.testing.assert_close(exported(*images[2:]), model(*images[2:]), atol=1e-4, rtol=0)


@parametrize_methods
def test_model_supports_float64_and_autocast(method):
    model = transfuse.create_model(method, "focus")
    images = generate_images((1, 3, 32, 32), (1, 3, 32, 32))
    images[1] = images[1] * 0.1 + 0.4
    with torch.no_grad():
        expected = model(*images)
        with torch.autocast("cpu", torch.bfloat16):
            assert (model(*images) - expected).abs().mean() < 0.02
        actual = model.double()(*(image.double() for image in images))
    torch.testing.assert_close(actual, expected.double(), atol=1e-3, rtol=0)


def test_model_owns_trainable_copy_of_network():
    with torch.inference_mode():
        model = transfuse.create_model("densefuse", "infrared", store.shipped("densefuse"))
    assert all(p.requires_grad and not p.is_inference() for p in model.parameters())
    next(model.parameters()).detach().zero_()
    shared = next(store.load(store.shipped("densefuse"), "edge").parameters())
    assert shared.any() and not shared.requires_grad


@pytest.mark.parametrize(
    "arguments, message",
    [
        (("mean", "focus"), "has no PyTorch module"),
        (("edge", "infrared"), "not for infrared"),
        (("transfuse", "depth"), "unknown task"),
        (("transfuse", "focus", store.shipped("edge")), "holds weights for 'edge'"),
        (("densefuse", "focus", store.shipped("edge")), "attention 'none'"),
    ],
)
def test_create_model_rejects_invalid_arguments(arguments, message):
    with pytest.raises(transfuse.InputError, match=message):
        transfuse.create_model(*arguments)


@pytest.mark.parametrize(
    "others, message",
    [
        ([], "two or more"),
        ([np.zeros((1, 1, 8, 8))], "must be a tensor"),
        ([torch.zeros(3, 8, 8)], "must have shape"),
        ([torch.zeros(1, 4, 8, 8)], "must have shape"),
        ([torch.zeros(1, 1, 8, 8, dtype=torch.uint8)], "floating point"),
        ([torch.zeros(2, 1, 8, 8)], "equal B, H and W"),
        ([torch.zeros(1, 1, 8, 9)], "equal B, H and W"),
    ],
)
def test_model_rejects_invalid_images(others, message):
    with pytest.raises(transfuse.InputError, match=message):
        transfuse.create_model("densefuse", "focus")(torch.zeros(1, 1, 8, 8), *others)


def test_restore_colour_preserves_luma_and_hue():
    luma, image = generate_images((2, 1, 16, 16), (2, 3, 16, 16))
    result = restore_colour(luma, [luma, image])
    torch.testing.assert_close(compute_luma(result), luma)
    similarity = torch.cosine_similarity(result - luma, image - compute_luma(image))
    assert similarity.min() > 0.999
