"""`edge` and `sesf` through `fuse`, and their tiled steps against the whole-image ones."""

import cv2
import numpy as np
import pytest
import torch

import transfuse
from study import samples
from transfuse import store
from transfuse.core.fusion import fuse_focus_pair
from transfuse.core.models.attention import ATTENTIONS
from transfuse.core.models.dense import DenseAutoencoder
from transfuse.evaluation import compute_luma_uint8
from transfuse.methods import multi_focus, tiled_encoder


@pytest.mark.parametrize("cached_pixels", [0, 10**6])
@pytest.mark.parametrize("attention", ATTENTIONS)
def test_encode_tiles_matches_whole_image(attention, cached_pixels, monkeypatch):
    monkeypatch.setattr(tiled_encoder, "MAX_CACHED_PIXELS", cached_pixels)
    torch.manual_seed(0)
    network, x = DenseAutoencoder(attention).requires_grad_(False), torch.rand(1, 1, 20, 70)
    x[..., 30:] *= 0.1
    radius, all_rows = network.receptive_radius, slice(None)
    tiles = [x[..., : 30 + radius], x[..., 30 - radius :]]
    cores = [(all_rows, slice(0, 30)), (all_rows, slice(radius, None))]
    encoded = tiled_encoder.encode_tiles(network, tiles, cores)
    crops = [torch.cat(layers, 1)[..., *core] for layers, core in zip(encoded, cores, strict=True)]
    torch.testing.assert_close(torch.cat(crops, -1), network.encode(x))
    assert network(x).shape == x.shape


def test_tiled_edge_matches_fuse_focus_pair(monkeypatch):
    frames = [compute_luma_uint8(x)[60:300, 40:340] for x in samples.load_pair("focus")]
    A, B = (torch.from_numpy(frame)[None, None] / 255 for frame in frames)
    expected = fuse_focus_pair(A, B, store.load(store.shipped("edge")))[0, 0].numpy()
    monkeypatch.setattr(multi_focus, "TILE_SIZE", 100)
    tiled = transfuse.fuse(frames, "focus", "edge", refine=False, align=False)
    assert (np.rint(expected * 255) != tiled).mean() < 1e-3


@pytest.mark.parametrize("refine", [False, True])
def test_uint16_pixels_are_copied_exactly_away_from_boundary(refine, rng):
    frames = [
        x * np.uint16(256) + rng.integers(0, 256, x.shape, np.uint16)
        for x in samples.load_pair("focus")
    ]
    fusion = transfuse.fusion_of(frames, "focus", "edge", refine=refine)
    decision, square = fusion.decision(), np.ones((19, 19) if refine else (1, 1), np.uint8)
    interior = cv2.dilate(decision, square) == cv2.erode(decision, square)
    np.testing.assert_array_equal(
        fusion.image[interior], np.where(decision[..., None], *frames[::-1])[interior]
    )
    assert ((decision == 0) != (samples.load_sample("focus", "mask") > 0)).mean() < 0.05


def test_refinement_keeps_a_small_sharp_object(rng):
    scene = samples.simulate_focus_scene(rng, cup=0.09)
    frames, cup = [scene["near"], scene["far"]], scene["mask"] > 0
    recalls = [
        (transfuse.fusion_of(frames, "focus", "edge", refine=r).decision()[cup] == 0).mean()
        for r in (False, True)
    ]
    assert recalls[0] < 0.1 and recalls[1] > 0.8


@pytest.mark.parametrize(
    "name, attention", [("edge", "psa"), ("sesf", "se"), ("densefuse", "none")]
)
def test_shipped_weights_record_published_attention(name, attention):
    network = store.read_record(store.shipped(name))["recipe"]["network"]
    assert network.get("attention", "psa") == attention


def test_focus_measure_is_independent_of_caller_autocast(pair):
    luma, network = (
        samples.convert_to_unit(compute_luma_uint8(pair[0])),
        store.load(store.shipped("edge")),
    )
    expected = multi_focus.compute_focus_measure_tiled(luma, network)
    with torch.autocast("cpu", torch.bfloat16):
        np.testing.assert_array_equal(
            multi_focus.compute_focus_measure_tiled(luma, network), expected
        )


def test_step_3_locates_boundary_as_accurately_as_step_2():
    frames, near_mask = samples.load_pair("focus"), samples.load_sample("focus", "mask") > 0
    error_rates = []
    for step in (2, 3):
        fusion = transfuse.fusion_of(frames, "focus", "edge", step=step, refine=False, align=False)
        error_rates.append(((fusion.decision() == 0) != near_mask).mean())
    assert error_rates[1] < 1.1 * error_rates[0]
