"""TransFuse and DenseFuse in tiles, against `fuse_features` on whole images."""

import numpy as np
import pytest
import torch
from skimage.metrics import peak_signal_noise_ratio as psnr

import transfuse
from study import samples
from transfuse import store
from transfuse.core import rules
from transfuse.core.fusion import fuse_features
from transfuse.evaluation import compute_luma_uint8
from transfuse.image.tiles import split_into_tiles
from transfuse.methods import autoencoder


def fuse_whole_image(method, frames, rule):
    network, x = store.load(store.shipped(method)), torch.from_numpy(np.stack(frames)) / 255
    return fuse_features(network, x[:, None, None], rule)[0, 0].numpy()


def fuse_in_tiles(method, frames, task, **options):
    return transfuse.fusion_of(frames, task, method, align=False, **options).answer.luma


@pytest.fixture(scope="module")
def scans():
    return [compute_luma_uint8(x)[:208, :176] for x in samples.load_pair("medical")]


@pytest.mark.parametrize(
    "task, rule",
    [("exposure", rules.compute_equal_activity), ("medical", rules.compute_l1_activity)],
)
def test_single_tile_matches_fuse_features_and_bfloat16_is_within_50_db(scans, task, rule):
    expected = fuse_whole_image("transfuse", scans, rule)
    exact = fuse_in_tiles("transfuse", scans, task, float32=True, device="cpu")
    np.testing.assert_allclose(exact, expected, atol=1e-5)
    assert psnr(expected, fuse_in_tiles("transfuse", scans, task), data_range=1) > 50


@pytest.mark.parametrize("method", ["transfuse", "densefuse"])
def test_result_is_independent_of_caller_autocast(pair, method):
    expected = fuse_in_tiles(method, pair, "focus")
    with torch.autocast("cpu", torch.float16):
        np.testing.assert_array_equal(fuse_in_tiles(method, pair, "focus"), expected)


def test_stretch_spans_full_range(scans):
    stretched = transfuse.fuse([x // 2 for x in scans], "medical", "transfuse", stretch=True)
    assert (stretched.min(), stretched.max()) == (0, 255)


@pytest.mark.parametrize(
    "method, options",
    [("transfuse", {"float32": True}), ("densefuse", {})],
    ids=["transfuse", "densefuse"],
)
def test_tile_boundaries_have_no_seams(method, options, monkeypatch):
    frames = [compute_luma_uint8(x)[:256, :384] for x in samples.load_pair("infrared")]
    monkeypatch.setattr(autoencoder, "TILE_SIZE", 128)
    monkeypatch.setattr(autoencoder, "MAX_BUFFERED_PIXELS", 4 * 2 * 128**2)  # four of the six tiles
    error = 255 * (
        fuse_in_tiles(method, frames, "infrared", **options)
        - fuse_whole_image(method, frames, rules.compute_l1_activity)
    )
    assert np.abs(error).mean() < 0.5  # grey levels: less than the rounding error
    last = split_into_tiles(error.shape, 128, autoencoder.TILE_MARGIN, 16)[-2:]
    for axis, cuts in ((1, [last[0].core[0].start]), (0, [tile.core[1].start for tile in last])):
        steps = np.abs(np.diff(error.mean(axis=axis)))
        assert all(steps[cut - 10 : cut + 10].max() < 0.3 for cut in cuts)
